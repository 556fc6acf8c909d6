/* Sum, average and max pooling in float32, forward and backward, checked through files:
 *
 *     cc -O2 -o pool pool.c -lm
 *     lodcheck export cases --op sequence_pool --limit pool_type=sum,average,max
 *     ./pool cases
 *     lodcheck verify cases
 */
#include <math.h>

#include "exchange.h"

typedef enum { SUM, AVERAGE, MAX, OTHER } PoolType;

typedef struct {
    const float *x; /* rows x width */
    const int64_t *offsets;
    int64_t sequences, width;
    PoolType type;
} Batch;

/* The row of the first maximum in one column of a sequence that is not empty. A NaN counts as the largest. */
static int64_t row_of_max(Batch b, int64_t n, int64_t column) {
    int64_t best = b.offsets[n];
    for (int64_t row = best + 1; row < b.offsets[n + 1]; row++) {
        float value = b.x[row * b.width + column];
        if (value > b.x[best * b.width + column] || isnan(value)) best = row;
    }
    return best;
}

static void pool(Batch b, float pad_value, float *out) {
    for (int64_t n = 0; n < b.sequences; n++) {
        int64_t length = b.offsets[n + 1] - b.offsets[n];
        for (int64_t column = 0; column < b.width; column++) {
            float value = 0;
            if (length == 0) {
                value = pad_value;
            } else if (b.type == MAX) {
                value = b.x[row_of_max(b, n, column) * b.width + column];
            } else {
                for (int64_t row = b.offsets[n]; row < b.offsets[n + 1]; row++) value += b.x[row * b.width + column];
                if (b.type == AVERAGE) value /= (float)length;
            }
            out[n * b.width + column] = value;
        }
    }
}

/* `d_x` starts as zeros. */
static void pool_grad(Batch b, const float *d_out, float *d_x) {
    for (int64_t n = 0; n < b.sequences; n++) {
        int64_t length = b.offsets[n + 1] - b.offsets[n];
        for (int64_t column = 0; length > 0 && column < b.width; column++) {
            float upstream = d_out[n * b.width + column];
            if (b.type == MAX) {
                d_x[row_of_max(b, n, column) * b.width + column] = upstream;
            } else {
                for (int64_t row = b.offsets[n]; row < b.offsets[n + 1]; row++)
                    d_x[row * b.width + column] = b.type == AVERAGE ? upstream / (float)length : upstream;
            }
        }
    }
}

/* Fills in the results that the case asks for. Returns NULL, or why it declines. */
static const char *run(Case *c) {
    if (strcmp(c->op, "sequence_pool") || strcmp(c->dtype, "float32")) return "only sequence_pool in float32";
    const char *name = attribute(c, "pool_type");
    PoolType type = !strcmp(name, "sum") ? SUM : !strcmp(name, "average") ? AVERAGE : !strcmp(name, "max") ? MAX : OTHER;
    if (type == OTHER) return "only sum, average and max";

    Tensor *x = tensor(c, "input.x"), *offsets = offsets_of(c, "input.x");
    Batch batch = {x->data, offsets->data, offsets->elements - 1, 1, type};
    for (int axis = 1; axis < x->rank; axis++) batch.width *= x->shape[axis];

    Tensor *out = tensor(c, "output.out"), *d_x = tensor(c, "gradient.x");
    if (out) pool(batch, strtof(attribute(c, "pad_value"), NULL), out->data);
    if (d_x) pool_grad(batch, tensor(c, "grad.out")->data, d_x->data);
    return NULL;
}

int main(int argc, char **argv) {
    require(argc == 2, "usage", "pool DIR");
    FILE *manifest = open_manifest(argv[1]);
    static Case c;
    while (next_case(manifest, argv[1], &c)) write_result(argv[1], &c, run(&c));
    return fclose(manifest);
}
