/* Drives a model whose sizes are free, and whose one output has a size that depends on the data. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"

static net_model *model;

/* Prints the result if `file` is given. */
static void run(int height, FILE *file) {
    tnncc_tensor x, y;
    net_describe_input(0, &x);
    x.shape[2] = height, x.bytes = 4 * 8 * 9 * (size_t)height;
    if (net_size_outputs(model, &x, 1, &y, 1)) {
        puts(net_error());
        return;
    }
    x.data = malloc(x.bytes), y.data = malloc(y.bytes);
    for (size_t i = 0; i < x.bytes / 4; i++) ((float *)x.data)[i] = (float)(i % 17) / 8 - 1;
    if (net_run(model, &x, 1, &y, 1)) abort();
    long long total = 0;
    for (int64_t i = 0; i < y.shape[0] * y.shape[1]; i++) total += ((int64_t *)y.data)[i];
    if (file) fprintf(file, "%lld %lld %lld\n", (long long)y.shape[0], (long long)y.shape[1], total);
    free(x.data), free(y.data);
}

static void *repeat(void *unused) {
    for (int i = 0; i < 100; i++) run(3 + i % 30, NULL);
    return unused;
}

int main(void) {
    int64_t least, most;
    pthread_t callers[2];
    if (net_create("net/weights.bin", 2, &model) || net_input_bounds(0, 2, &least, &most)) return 1;
    printf("%lld %lld\n", (long long)least, (long long)most);
    for (int i = 0; i < 2; i++) pthread_create(&callers[i], NULL, repeat, NULL);
    run(40, stdout), run(3, stdout), run(2, stdout), run(41, stdout);
    for (int i = 0; i < 2; i++) pthread_join(callers[i], NULL);
    net_destroy(model);
    return 0;
}
