/* Prints the five best classes of a picture of any size, with a model that was compiled for ImageNet:
 *
 *     PICTURES="--mean 123.675,116.28,103.53 --scale 0.017125,0.017507,0.017429 --resize crop"
 *     tnncc compile resnet50.onnx -o classifier --library $PICTURES
 *     cc classify.c -Iclassifier classifier/libclassifier.a -pthread -o classify
 *     ./classify classifier/weights.bin cat.ppm
 *
 * The picture is a binary PPM.
 */
#include <stdio.h>
#include <stdlib.h>

#include "classifier.h"

static void require(int condition, const char *problem) {
    if (condition) return;
    fprintf(stderr, "classify: %s\n", problem);
    exit(1);
}

static void check(tnncc_status status) { require(status == TNNCC_OK, classifier_error()); }

static uint8_t *read_picture(const char *path, int *width, int *height) {
    FILE *file = fopen(path, "rb");
    int is_ppm = file && fscanf(file, "P6 %4d %4d 255%*c", width, height) == 2 && *width > 0 && *height > 0;
    require(is_ppm, "cannot read the picture as a PPM");
    size_t bytes = (size_t)3 * *width * *height;
    uint8_t *pixels = malloc(bytes);
    require(pixels && fread(pixels, 1, bytes, file) == bytes, "the picture is cut short");
    fclose(file);
    return pixels;
}

int main(int argc, char **argv) {
    classifier_model *model;
    tnncc_frame frame = {.format = TNNCC_RGB};
    tnncc_placement placement;
    tnncc_tensor output;
    require(argc == 3, "usage: classify WEIGHTS PICTURE.ppm");
    check(classifier_create(argv[1], 0, &model));
    check(classifier_describe_output(0, &output));
    output.data = malloc(output.bytes);

    uint8_t *pixels = read_picture(argv[2], &frame.width, &frame.height);
    frame.planes[0] = pixels, frame.pitches[0] = 3 * frame.width;
    check(classifier_run_frames(model, &frame, &placement, 1, NULL, &output, 1));

    float *scores = (float *)output.data;
    for (int rank = 0; rank < 5; rank++) {
        size_t best = 0;
        for (size_t i = 0; i < output.bytes / sizeof *scores; i++) best = scores[i] > scores[best] ? i : best;
        printf("%zu %.9g\n", best, scores[best]);
        scores[best] = -1e30f;
    }
    free(pixels), free(output.data);
    classifier_destroy(model);
    return 0;
}
