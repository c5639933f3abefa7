/* Runs frames of every format, each in memory of exactly its size, and then makes mistakes with them. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

enum { WIDTH = 50, HEIGHT = 14, AREA = WIDTH * HEIGHT };
static net_model *model;

static tnncc_frame frame_of(int format) {
    const int step = format <= TNNCC_BGR ? 3 : format <= TNNCC_BGRA ? 4 : format >= TNNCC_YUYV ? 2 : 1;
    const int is_planar = format >= TNNCC_NV12 && format <= TNNCC_I420;
    const int bytes = is_planar ? AREA * 3 / 2 : AREA * step;
    uint8_t *pixels = malloc(bytes);
    for (int i = 0; i < bytes; i++) pixels[i] = (uint8_t)(i * i % 251);
    tnncc_frame frame = {.format = format, .width = WIDTH, .height = HEIGHT, .planes = {pixels}, .pitches = {WIDTH * step}};
    if (is_planar) frame.planes[1] = pixels + AREA, frame.pitches[1] = WIDTH;
    if (format == TNNCC_I420) frame.planes[2] = pixels + AREA * 5 / 4, frame.pitches[1] = frame.pitches[2] = WIDTH / 2;
    return frame;
}

/* A batch of the frame and a part of it. The results, and a point of that part, go to `file` if it is given. */
static void run(tnncc_frame frame, int count, FILE *file) {
    tnncc_frame frames[] = {frame, frame};
    tnncc_placement placements[2];
    tnncc_tensor y;
    float point[] = {3, 5};
    frames[1].region = frame.format & TNNCC_ROTATE_90 ? (tnncc_box){-2, 45, 9, 99} : (tnncc_box){45, -2, 99, 9};
    net_describe_output(0, &y);
    y.data = malloc(y.bytes);
    if (net_run_frames(model, frames, placements, count, NULL, &y, 1) || net_to_frame(&placements[1], point, 1))
        puts(net_error());
    else if (file)
        fwrite(y.data, 1, y.bytes, file), fwrite(point, 1, sizeof point, file);
    free(y.data);
}

static void *each_format(void *file) {
    for (int i = 0; i < (file ? 10 : 200); i++) {
        tnncc_frame frame = frame_of(i % 10);
        run(frame, 2, file);
        frame.format |= TNNCC_BT709 | (i % 3 + 1) * TNNCC_ROTATE_90;
        run(frame, 2, file);
        free((void *)frame.planes[0]);
    }
    return NULL;
}

int main(void) {
    pthread_t other;
    if (net_create("net/weights.bin", 2, &model) || net_metadata("missing")) return 1;
    pthread_create(&other, NULL, each_format, NULL);
    each_format(NULL), each_format(stdout);
    pthread_join(other, NULL);
    puts(net_metadata("names"));
    const tnncc_frame good = frame_of(TNNCC_NV12);
    tnncc_frame bad[] = {good, good, good, good, good};
    bad[0].format = 10, bad[1].width = 49, bad[2].planes[1] = NULL, bad[3].pitches[0] = 49, bad[4].width = 40;
    for (int i = 0; i < 5; i++) run(bad[i], 2, NULL);
    run(good, 1, NULL);
    free((void *)good.planes[0]);
    net_destroy(model);
    return 0;
}
