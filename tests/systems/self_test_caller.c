/* Prints the status of the self-test and its message, as `caller WEIGHTS`. The weights come from memory. */
#include <stdio.h>

#include "net.h"

static char weights[1 << 20];

int main(int argc, char **argv) {
    net_model *model;
    FILE *file = fopen(argv[1], "rb");
    tnncc_status status = net_create_from_memory(weights, fread(weights, 1, sizeof weights, file), 2, &model);
    if (!status) status = net_self_test(model);
    printf("%d %s\n", (int)status, status ? net_error() : net_isa(model));
    net_destroy(model);
    return fclose(file) || argc != 2;
}
