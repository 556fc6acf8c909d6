/* Reads the cases of `lodcheck export` and writes results for `lodcheck verify`. C99, little-endian.
 * Nothing here is particular to one operator: copy it beside your own kernel. */
#ifndef LODCHECK_EXCHANGE_H
#define LODCHECK_EXCHANGE_H

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ITEMS = 32, MAX_RANK = 8, MAX_TEXT = 8192 };

typedef struct {
    char name[64], dtype[8];
    int rank;
    int64_t shape[MAX_RANK], elements;
    size_t bytes;
    void *data;
} Tensor;

typedef struct {
    char name[128], op[64], dtype[16], token[32];
    struct { char name[64], value[64]; } attributes[MAX_ITEMS];
    Tensor tensors[2 * MAX_ITEMS]; /* inputs and upstream gradients, then the results, zeroed, to be filled */
    int attribute_count, tensor_count, first_result;
} Case;

static inline void require(int condition, const char *problem, const char *subject) {
    if (!condition) {
        fprintf(stderr, "%s: %s\n", problem, subject);
        exit(2);
    }
}

static inline FILE *open_in(const char *folder, const char *name, const char *suffix, const char *mode) {
    char path[MAX_TEXT];
    snprintf(path, sizeof path, "%s/%s%s", folder, name, suffix);
    FILE *file = fopen(path, mode);
    require(file != NULL, "cannot open", path);
    return file;
}

static inline FILE *open_manifest(const char *folder) {
    FILE *manifest = open_in(folder, "manifest", ".txt", "r");
    int version = 0;
    require(fscanf(manifest, "lodcheck-manifest %d", &version) == 1 && version == 1, "unknown manifest in", folder);
    return manifest;
}

/* The rest of a line `tensor NAME DTYPE OFFSET RANK SIZE...`; or, without `source`, `result NAME DTYPE RANK SIZE...`. */
static inline void read_tensor(FILE *manifest, FILE *source, Tensor *t) {
    long offset = 0;
    int ok = fscanf(manifest, "%63s %7s", t->name, t->dtype) == 2 && (!source || fscanf(manifest, "%ld", &offset) == 1);
    ok = ok && fscanf(manifest, "%d", &t->rank) == 1 && t->rank <= MAX_RANK;
    t->elements = 1;
    for (int axis = 0; ok && axis < t->rank; axis++) {
        ok = fscanf(manifest, "%" SCNd64, &t->shape[axis]) == 1;
        t->elements *= t->shape[axis];
    }
    require(ok, "bad line in the manifest", t->name);
    t->bytes = (size_t)t->elements * (size_t)atoi(t->dtype + strcspn(t->dtype, "0123456789")) / 8; /* F32, BF16, I64 */
    t->data = calloc(t->bytes + 1, 1); /* a tensor may be empty */
    require(t->data != NULL, "out of memory", t->name);
    if (source)
        require(!fseek(source, offset, SEEK_SET) && fread(t->data, 1, t->bytes, source) == t->bytes, "cannot read", t->name);
}

/* Loads the next case into `c`, which starts zeroed, and frees the one before. Returns 0 after the last. */
static inline int next_case(FILE *manifest, const char *folder, Case *c) {
    for (int n = 0; n < c->tensor_count; n++) free(c->tensors[n].data);
    memset(c, 0, sizeof *c);
    FILE *source = NULL;
    for (char word[32]; fscanf(manifest, "%31s", word) == 1;) {
        require(c->attribute_count < MAX_ITEMS && c->tensor_count < 2 * MAX_ITEMS, "too many lines", c->name);
        if (!strcmp(word, "case")) {
            int read = fscanf(manifest, "%127s %63s %15s %*s %31s", c->name, c->op, c->dtype, c->token);
            require(read == 4, "bad line in the manifest", c->name);
            source = open_in(folder, c->name, ".safetensors", "rb");
        } else if (!strcmp(word, "attribute")) {
            int n = c->attribute_count++;
            int read = fscanf(manifest, "%63s %63s", c->attributes[n].name, c->attributes[n].value);
            require(read == 2, "bad line in the manifest", c->name);
        } else if (!strcmp(word, "tensor")) {
            read_tensor(manifest, source, &c->tensors[c->tensor_count++]);
            c->first_result = c->tensor_count;
        } else if (!strcmp(word, "result")) {
            read_tensor(manifest, NULL, &c->tensors[c->tensor_count++]);
        } else if (!strcmp(word, "end") && source) {
            fclose(source);
            return 1;
        } else if (fscanf(manifest, "%*[^\n]") == EOF) { /* any other line is for lodcheck alone */
            break;
        }
    }
    return 0;
}

/* NULL if the case does not have it: an omitted input, or a result that is not asked for. */
static inline Tensor *tensor(Case *c, const char *name) {
    for (int n = 0; n < c->tensor_count; n++)
        if (!strcmp(c->tensors[n].name, name)) return &c->tensors[n];
    return NULL;
}

/* The innermost level of an input's LoD: sequence n is rows offsets[n] to offsets[n + 1]. */
static inline Tensor *offsets_of(Case *c, const char *input) {
    Tensor *last = NULL;
    for (int level = 0;; level++) {
        char name[96];
        snprintf(name, sizeof name, "%s.lod.%d", input, level);
        if (!tensor(c, name)) return last;
        last = tensor(c, name);
    }
}

static inline const char *attribute(const Case *c, const char *name) {
    for (int n = 0; n < c->attribute_count; n++)
        if (!strcmp(c->attributes[n].name, name)) return c->attributes[n].value;
    return "";
}

/* A safetensors file: the header's length, the header as JSON, then the tensors' bytes with no gaps.
 * With a `declined` reason (plain words, with no quote or backslash), it holds no tensors. */
static inline void write_result(const char *folder, const Case *c, const char *declined) {
    char header[MAX_TEXT], *end = header;
    const Tensor *first = c->tensors + c->first_result, *last = declined ? first : c->tensors + c->tensor_count;
    end += sprintf(end, "{\"__metadata__\":{\"token\":\"%s\"", c->token);
    end += declined ? sprintf(end, ",\"declined\":\"%.200s\"}", declined) : sprintf(end, "}");
    size_t offset = 0;
    for (const Tensor *t = first; t < last; offset += t++->bytes) {
        require(end - header < MAX_TEXT - 512, "too many results", c->name);
        end += sprintf(end, ",\"%s\":{\"dtype\":\"%s\",\"shape\":[", t->name, t->dtype);
        for (int axis = 0; axis < t->rank; axis++) end += sprintf(end, "%s%" PRId64, axis ? "," : "", t->shape[axis]);
        end += sprintf(end, "],\"data_offsets\":[%zu,%zu]}", offset, offset + t->bytes);
    }
    end += sprintf(end, "}");

    FILE *file = open_in(folder, c->name, ".result.safetensors", "wb");
    uint64_t length = (uint64_t)(end - header);
    fwrite(&length, sizeof length, 1, file);
    fwrite(header, 1, length, file);
    for (const Tensor *t = first; t < last; t++) fwrite(t->data, 1, t->bytes, file);
    require(!ferror(file) && !fclose(file), "cannot write the result of", c->name);
}

#endif
