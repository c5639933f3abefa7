/* Prints the five best classes of a picture, with a model that was compiled for ImageNet:
 *
 *     tnncc compile resnet50.onnx -o classifier --library
 *     cc classify.c -Iclassifier classifier/libclassifier.a -pthread -o classify
 *     ./classify classifier/weights.bin cat.ppm
 *
 * The picture is a binary PPM of the model's size.
 */
#include <stdio.h>
#include <stdlib.h>

#include "classifier.h"

static const float MEAN[] = {123.675f, 116.28f, 103.53f}, SCALE[] = {0.017125f, 0.017507f, 0.017429f};

static void require(int condition, const char *problem) {
    if (condition) return;
    fprintf(stderr, "classify: %s\n", problem);
    exit(1);
}

static void check(tnncc_status status) { require(status == TNNCC_OK, classifier_error()); }

static void read_picture(const char *path, const tnncc_tensor *input) {
    long width, height;
    FILE *file = fopen(path, "rb");
    require(file && fscanf(file, "P6 %ld %ld 255%*c", &width, &height) == 2, "cannot read the picture as a PPM");
    require(input->shape[1] == 3 && height == input->shape[2] && width == input->shape[3], "its size is wrong");
    for (long i = 0; i < 3 * width * height; i++) {
        int level = fgetc(file), channel = i % 3;
        require(level != EOF, "the picture is cut short");
        ((float *)input->data)[channel * width * height + i / 3] = (level - MEAN[channel]) * SCALE[channel];
    }
    fclose(file);
}

int main(int argc, char **argv) {
    classifier_model *model;
    tnncc_tensor input, output;
    require(argc == 3, "usage: classify WEIGHTS PICTURE.ppm");
    check(classifier_create(argv[1], 0, &model));
    check(classifier_describe_input(0, &input));
    check(classifier_describe_output(0, &output));
    input.data = calloc(1, input.bytes), output.data = malloc(output.bytes);
    require(input.data && output.data, "out of memory");

    read_picture(argv[2], &input);
    check(classifier_run(model, &input, 1, &output, 1));

    float *scores = (float *)output.data;
    for (int rank = 0; rank < 5; rank++) {
        size_t best = 0;
        for (size_t i = 0; i < output.bytes / sizeof *scores; i++) best = scores[i] > scores[best] ? i : best;
        printf("%zu %.9g\n", best, scores[best]);
        scores[best] = -1e30f;
    }
    free(input.data), free(output.data);
    classifier_destroy(model);
    return 0;
}
