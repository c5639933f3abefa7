/* Drives a model whose output is as long as its input says. */
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

static net_model *model;

/* Prints how many tries it took, and the result's length and last number. */
static void run(int64_t length) {
    tnncc_tensor x, y;
    net_describe_input(0, &x);
    x.data = &length;
    for (int tries = 1; tries <= 2; tries++) {
        if (net_size_outputs(model, &x, 1, &y, 1)) abort();
        y.data = malloc(y.bytes);
        const tnncc_status status = net_run(model, &x, 1, &y, 1);
        const long long last = !status && y.shape[0] ? ((int64_t *)y.data)[y.shape[0] - 1] : -1;
        free(y.data);
        if (status) continue;
        printf("%d %lld %lld\n", tries, (long long)y.shape[0], last);
        return;
    }
    puts(net_error());
}

int main(void) {
    if (net_create("net/weights.bin", 2, &model) || net_seed(model, 1)) return 1;
    run(3), run(5000), run(0), run((int64_t)1 << 40), run(4000);
    net_destroy(model);
    return 0;
}
