/* Drives two compiled models, `first` and `second`, as `caller MODE FIRST_WEIGHTS SECOND_WEIGHTS`. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "first.h"
#include "second.h"

static first_model *model;

static void show(tnncc_status status) { printf("%d %s\n", (int)status, status ? first_error() : ""); }

static void prepare(tnncc_tensor *x, tnncc_tensor *y, int height) {
    first_describe_input(0, x);
    first_describe_output(0, y);
    x->data = malloc(x->bytes), y->data = calloc(1, y->bytes), x->shape[2] = height;
    for (size_t i = 0; i < x->bytes / 4; i++) ((float *)x->data)[i] = (float)(i % 17) / 8 - 1;
}

/* The result for the larger shape, if it is the same many times over. */
static void *repeat(void *unused) {
    tnncc_tensor x, y;
    prepare(&x, &y, 12);
    void *once = malloc(y.bytes);
    for (int i = 0; i < 30; i++) {
        if (first_run(model, &x, 1, &y, 1) || (i && memcmp(once, y.data, y.bytes)) || y.shape[2] != 12) abort();
        memcpy(once, y.data, y.bytes);
        if (i % 10 == 0) nanosleep(&(struct timespec){0, 5000000}, NULL); /* the worker falls asleep */
    }
    free(x.data), free(y.data), (void)unused;
    return once;
}

static void results(const char *second_weights) {
    pthread_t callers[3];
    tnncc_tensor x, y;
    first_describe_output(0, &y);
    for (int i = 0; i < 3; i++) pthread_create(&callers[i], NULL, repeat, NULL);
    for (int i = 0; i < 3; i++) {
        void *result;
        pthread_join(callers[i], &result);
        fwrite(result, 1, y.bytes, stdout);
        free(result);
    }
    static char block[1 << 16];
    FILE *file = fopen(second_weights, "rb");
    size_t bytes = fread(block + 1, 1, sizeof block - 1, file);
    fclose(file);
    second_model *other;
    float in[2] = {1, 2}, out[2];
    second_describe_input(0, &x), second_describe_output(0, &y), x.data = in, y.data = out;
    if (second_create_from_memory(block + 1, bytes, 1, &other)) abort();
    memset(block, 0, sizeof block); /* it was not aligned, so it was copied */
    if (second_run(other, &x, 1, &y, 1)) abort();
    fwrite(out, 4, 2, stdout);
    fputs(x.name, stdout);
    second_destroy(other);
}

static void mistakes(const char *second_weights) {
    first_model *none;
    tnncc_tensor x, y, wrong;
    prepare(&x, &y, 8);
    show(first_run(model, &x, 1, &y, 1));
    show(first_run(NULL, &x, 1, &y, 1));
    show(first_run(model, &x, 2, &y, 1));
    wrong = x, wrong.shape[3] = 5, show(first_run(model, &wrong, 1, &y, 1));
    wrong = x, wrong.data = NULL, show(first_run(model, &wrong, 1, &y, 1));
    wrong = x, wrong.type = TNNCC_UINT8, show(first_run(model, &wrong, 1, &y, 1));
    wrong = x, wrong.data = (char *)x.data + 1, show(first_run(model, &wrong, 1, &y, 1));
    wrong = y, wrong.bytes = 4, show(first_run(model, &x, 1, &wrong, 1));
    wrong = y, wrong.data = x.data, show(first_run(model, &x, 1, &wrong, 1));
    show(first_describe_output(1, &wrong));
    show(first_create("missing.bin", 0, &none));
    show(first_create(second_weights, 0, &none));
    first_destroy(none);
    free(x.data), free(y.data);
}

static int is_forking = 1;

static void *keep_busy(void *unused) {
    tnncc_tensor x, y;
    prepare(&x, &y, 8);
    while (__atomic_load_n(&is_forking, __ATOMIC_RELAXED)) first_run(model, &x, 1, &y, 1);
    free(x.data), free(y.data);
    return unused;
}

static void forks(void) {
    pthread_t caller;
    tnncc_tensor x, y;
    prepare(&x, &y, 8);
    char *expected = malloc(y.bytes);
    first_run(model, &x, 1, &y, 1);
    memcpy(expected, y.data, y.bytes);
    memset(y.data, 0, y.bytes);
    pthread_create(&caller, NULL, keep_busy, NULL);
    int ran = 0;
    for (int status = 0; ran < 200 && !status; ran += !status) {
        if (!fork()) {
            alarm(20); /* ends a hang */
            _exit(first_run(model, &x, 1, &y, 1) || memcmp(expected, y.data, y.bytes));
        }
        wait(&status);
    }
    __atomic_store_n(&is_forking, 0, __ATOMIC_RELAXED);
    pthread_join(caller, NULL);
    printf("%d children ran\n", ran);
    free(expected), free(x.data), free(y.data);
}

int main(int argc, char **argv) {
    tnncc_status status = first_create(argv[2], 2, &model);
    if (status || argc != 4) show(status);
    else if (!strcmp(argv[1], "isa")) puts(first_isa(model));
    else if (!strcmp(argv[1], "results")) results(argv[3]);
    else if (!strcmp(argv[1], "forks")) forks();
    else mistakes(argv[3]);
    first_destroy(model);
    return 0;
}
