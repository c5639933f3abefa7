/* The native half of Classifier.java. */
#include <jni.h>

#include "classifier.h"

static void throw_error(JNIEnv *env, const char *message) {
    (*env)->ThrowNew(env, (*env)->FindClass(env, "java/lang/IllegalArgumentException"), message);
}

JNIEXPORT jlong JNICALL Java_example_Classifier_create(JNIEnv *env, jclass owner, jobject weights) {
    classifier_model *model;
    const void *bytes = (*env)->GetDirectBufferAddress(env, weights);
    if (classifier_create_from_memory(bytes, (*env)->GetDirectBufferCapacity(env, weights), 0, &model))
        throw_error(env, classifier_error());
    return (jlong)model;
}

JNIEXPORT jfloatArray JNICALL Java_example_Classifier_run(
    JNIEnv *env, jclass owner, jlong model, jobject y_plane, jobject u_plane, jobject v_plane, jint width, jint height,
    jint luma_pitch, jint chroma_pitch, jint chroma_step, jint rotation) {
    const uint8_t *y = (*env)->GetDirectBufferAddress(env, y_plane);
    const uint8_t *u = (*env)->GetDirectBufferAddress(env, u_plane), *v = (*env)->GetDirectBufferAddress(env, v_plane);
    tnncc_frame frame = {TNNCC_I420, width, height, {y, u, v}, {luma_pitch, chroma_pitch, chroma_pitch}};
    if (chroma_step == 2 && u + 1 == v) {
        frame.format = TNNCC_NV12;
    } else if (chroma_step == 2 && v + 1 == u) {
        frame.format = TNNCC_NV21;
        frame.planes[1] = v;
    } else if (chroma_step != 1) {
        throw_error(env, "the frame's U and V are neither planes nor pairs");
        return NULL;
    }
    /* Android's cameras give BT.601 in the full range. */
    frame.format |= TNNCC_FULL_RANGE | rotation / 90 % 4 * TNNCC_ROTATE_90;

    tnncc_tensor output;
    tnncc_placement placement;
    classifier_describe_output(0, &output);
    jfloatArray scores = (*env)->NewFloatArray(env, output.bytes / sizeof(float));
    if (!scores || !(output.data = (*env)->GetFloatArrayElements(env, scores, NULL))) return NULL;
    const tnncc_status status = classifier_run_frames((classifier_model *)model, &frame, &placement, 1, NULL, &output, 1);
    (*env)->ReleaseFloatArrayElements(env, scores, output.data, 0);
    if (status) throw_error(env, classifier_error());
    return scores;
}

JNIEXPORT void JNICALL Java_example_Classifier_destroy(JNIEnv *env, jclass owner, jlong model) {
    classifier_destroy((classifier_model *)model);
}
