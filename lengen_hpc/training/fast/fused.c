/* The work that the folded and packed paths do between their large matrix products, as fused loops.
 *
 * The tests compare each function with its torch version. Arrays are contiguous, and `to_x` is the
 * gradient with respect to x. No sum's order depends on the number of threads.
 */

#include <math.h>
#include <omp.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

typedef int64_t Int;
/* As many floats as the CPU's widest register holds. */
typedef float Vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__), aligned(4), may_alias));

/* Products work on BLOCK rows by STRIP columns at a time, which stay in registers. */
enum { BLOCK = 4, LANES = sizeof(Vector) / sizeof(float), STRIP = 2 * LANES };

enum { CACHE_LINE = 64 / sizeof(float) };

/* The columns of a matrix that one thread takes, when a sum runs down its rows. */
typedef struct {
    Int start, stop;
} Columns;

INLINE Columns own_columns(Int width) {
    Int share = ((width - 1) / (STRIP * omp_get_num_threads()) + 1) * STRIP;
    Int start = MIN(width, share * omp_get_thread_num());
    return (Columns){start, MIN(width, start + share)};
}

/* libm's expf is not vectorized. This is 2^n times a Taylor series for the rest, good to 2e-7. */
INLINE float exponential(float x) {
    float power = x * (float)M_LOG2E;
    power = power > 64 ? 64 : power;
    float n = rintf(power), f = (power - n) * (float)M_LN2;
    float series = 1 / 24.f + f * (1 / 120.f + f * (1 / 720.f));
    series = 1 + f * (1 + f * (1 / 2.f + f * (1 / 6.f + f * series)));
    union {
        uint32_t bits;
        float value;
    } two_to_n = {(uint32_t)((int32_t)n + 127) << 23};
    /* Products of smaller numbers would be denormal, which is slow. */
    return power < -64 ? 0 : series * two_to_n.value;
}

/* Turn scores into probabilities, and return the logarithm of the sum of their exponentials. */
INLINE float softmax(float *scores, Int count) {
    float highest = -INFINITY, total = 0;
#pragma omp simd reduction(max : highest)
    for (Int i = 0; i < count; i++) highest = scores[i] > highest ? scores[i] : highest;
    for (Int i = 0; i < count; i++) total += scores[i] = exponential(scores[i] - highest);
    for (Int i = 0; i < count; i++) scores[i] *= 1 / total;
    return highest + logf(total);
}

INLINE float dot(const float *a, const float *b, Int width) {
    float sum = 0;
    for (Int c = 0; c < width; c++) sum += a[c] * b[c];
    return sum;
}

/* Replace the gradient of the probabilities with that of their scores, times `factor`. */
INLINE void softmax_backward(float *to_shares, const float *shares, Int count, float factor) {
    float mean = dot(shares, to_shares, count);
    for (Int i = 0; i < count; i++) to_shares[i] = (to_shares[i] - mean) * shares[i] * factor;
}

/* Prefetch the next sample. The CPU cannot predict the order in which its rows will be read. */
INLINE void prefetch_next(const float *sample, Int size) {
    for (Int i = size; i < 2 * size; i += CACHE_LINE) __builtin_prefetch(sample + i);
}

/* ---- Products of the small matrices of one sample ---- */

/* Rows of a matrix whose width is a multiple of LANES: those in `chosen`, or the first ones. */
typedef struct {
    float *data;
    Int count, width;
    const Int *chosen;
} Rows;
/* A matrix of single numbers, which may be transposed. */
typedef struct {
    float *data;
    Int down, across;
} Weights;

INLINE float *row(Rows rows, Int i) {
    return rows.data + (rows.chosen ? rows.chosen[i] : i) * rows.width;
}
INLINE float *at(Weights weights, Int i, Int j) {
    return weights.data + i * weights.down + j * weights.across;
}
INLINE Weights transposed(Weights weights) {
    return (Weights){weights.data, weights.across, weights.down};
}

INLINE void add_product_block(Rows out, Weights weights, Rows in, Int first, int size, Int c,
                              int vectors) {
    Vector sums[BLOCK][2] = {0};
    for (Int j = 0; j < in.count; j++)
        for (int i = 0; i < size; i++)
            for (int v = 0; v < vectors; v++)
                sums[i][v] += *at(weights, first + i, j) * ((Vector *)(row(in, j) + c))[v];
    for (int i = 0; i < size; i++)
        for (int v = 0; v < vectors; v++) ((Vector *)(row(out, first + i) + c))[v] += sums[i][v];
}

INLINE void add_product_rows(Rows out, Weights weights, Rows in, Columns columns, Int first,
                             int size) {
    Int c = columns.start;
    for (; c + STRIP <= columns.stop; c += STRIP)
        add_product_block(out, weights, in, first, size, c, 2);
    if (c < columns.stop) add_product_block(out, weights, in, first, size, c, 1);
}

/* out += weights @ in */
INLINE void add_product(Rows out, Weights weights, Rows in, Columns columns) {
    Int i = 0;
    for (; i + BLOCK <= out.count; i += BLOCK)
        add_product_rows(out, weights, in, columns, i, BLOCK);
    for (; i < out.count; i++) add_product_rows(out, weights, in, columns, i, 1);
}

/* out = a @ b.T, on these columns */
INLINE void dots(Weights out, Rows a, Rows b, Columns columns) {
    Int width = (columns.stop - columns.start) / LANES * LANES;
    for (Int i = 0; i < a.count; i += BLOCK)
        for (Int j = 0; j < b.count; j += 2) {
            float sums[BLOCK][2] = {0};
            const float *left[BLOCK], *right[2];
            for (int m = 0; m < BLOCK; m++) left[m] = row(a, MIN(i + m, a.count - 1)) + columns.start;
            for (int n = 0; n < 2; n++) right[n] = row(b, MIN(j + n, b.count - 1)) + columns.start;
            for (Int c = 0; c < width; c++)
                for (int m = 0; m < BLOCK; m++)
                    for (int n = 0; n < 2; n++) sums[m][n] += left[m][c] * right[n][c];
            for (int m = 0; m < BLOCK; m++)
                for (int n = 0; n < 2; n++)
                    *at(out, MIN(i + m, a.count - 1), MIN(j + n, b.count - 1)) = sums[m][n];
        }
}

/* ---- Mixtures. A query's first weight is for its own row, and the others for the keys'. ---- */

void mix(float *out, float *weights, float *table, const Int *own, const Int *keys, Int samples,
         Int n_queries, Int n_keys, Int width) {
#pragma omp parallel for
    for (Int s = 0; s < samples; s++) {
        Int first = s * n_queries;
        Rows sums = {out + first * width, n_queries, width};
        Weights shares = {weights + first * (1 + n_keys) + 1, 1 + n_keys, 1};
        for (Int q = 0; q < n_queries; q++) {
            float share = *at(shares, q, -1), *source = table + own[first + q] * width;
            for (Int c = 0; c < width; c++) row(sums, q)[c] = share * source[c];
        }
        add_product(sums, shares, (Rows){table, n_keys, width, keys + s * n_keys},
                    (Columns){0, width});
    }
}

/* `to_table` must start at zero. */
void mix_backward(float *to_weights, float *to_table, float *to_out, float *weights, float *table,
                  const Int *own, const Int *keys, Int samples, Int n_queries, Int n_keys,
                  Int width) {
#pragma omp parallel
    for (Int s = 0; s < samples; s++) {
        Int first = s * n_queries, offset = first * (1 + n_keys) + 1;
        Rows to_sums = {to_out + first * width, n_queries, width};
        Weights shares = {weights + offset, 1 + n_keys, 1},
                to_shares = {to_weights + offset, 1 + n_keys, 1};
        if (s % omp_get_num_threads() == omp_get_thread_num()) {
            for (Int q = 0; q < n_queries; q++)
                *at(to_shares, q, -1) = dot(row(to_sums, q), table + own[first + q] * width, width);
            dots(to_shares, to_sums, (Rows){table, n_keys, width, keys + s * n_keys},
                 (Columns){0, width});
        }
        Columns columns = own_columns(width);
        for (Int q = 0; q < n_queries; q++) {
            float share = *at(shares, q, -1), *to_source = to_table + own[first + q] * width;
            for (Int c = columns.start; c < columns.stop; c++)
                to_source[c] += share * row(to_sums, q)[c];
        }
        add_product((Rows){to_table, n_keys, width, keys + s * n_keys}, transposed(shares), to_sums,
                    columns);
    }
}

/* ---- Attention in which x is both the keys and the values ---- */

void attend(float *out, float *weights, float *queries, float *x, const float *mask, Int samples,
            Int n_queries, Int n_keys, Int width) {
#pragma omp parallel for
    for (Int s = 0; s < samples; s++) {
        Int offset = s * n_queries * width;
        Rows keys = {x + s * n_keys * width, n_keys, width};
        Weights scores = {weights + s * n_queries * n_keys, n_keys, 1};
        prefetch_next(keys.data, n_keys * width);
        prefetch_next(queries + offset, n_queries * width);
        dots(scores, (Rows){queries + offset, n_queries, width}, keys, (Columns){0, width});
        for (Int i = 0; i < n_queries * n_keys; i++) scores.data[i] += mask[i];
        for (Int q = 0; q < n_queries; q++) softmax(at(scores, q, 0), n_keys);
        memset(out + offset, 0, n_queries * width * sizeof(float));
        add_product((Rows){out + offset, n_queries, width}, scores, keys, (Columns){0, width});
    }
}

/* Replace the queries with their gradient. `spare` is scratch space of the size of `weights`. */
void attend_backward(float *queries, float *to_x, float *spare, float *to_out, float *weights,
                     float *x, Int samples, Int n_queries, Int n_keys, Int width) {
#pragma omp parallel for
    for (Int s = 0; s < samples; s++) {
        Int offset = s * n_queries * width;
        Rows keys = {x + s * n_keys * width, n_keys, width},
             to_keys = {to_x + s * n_keys * width, n_keys, width};
        Rows to_sums = {to_out + offset, n_queries, width};
        Weights shares = {weights + s * n_queries * n_keys, n_keys, 1};
        Weights to_scores = {spare + s * n_queries * n_keys, n_keys, 1};
        prefetch_next(keys.data, n_keys * width);
        prefetch_next(to_sums.data, n_queries * width);
        Columns all = {0, width};
        dots(to_scores, to_sums, keys, all);
        prefetch_next(queries + offset, n_queries * width);
        for (Int q = 0; q < n_queries; q++)
            softmax_backward(at(to_scores, q, 0), at(shares, q, 0), n_keys, 1);
        Rows asking = {queries + offset, n_queries, width};
        memset(to_keys.data, 0, n_keys * width * sizeof(float));
        add_product(to_keys, transposed(shares), to_sums, all);
        add_product(to_keys, transposed(to_scores), asking, all);
        memset(asking.data, 0, n_queries * width * sizeof(float));
        add_product(asking, to_scores, keys, all);
    }
}

/* ---- Causal attention on packed tokens ----
 *
 * Sample s has the queries from first_query[s] up to the next sample's, and the keys likewise. A
 * query sees the keys up to its entry in `columns`. The output arrays must start at zero.
 */

enum { MOST_KEYS = 512 };

/* The probabilities of a few queries. Zeros fill each row to whole vectors, which is faster. */
INLINE Weights causal_shares(float *space, Rows queries, Rows keys, const Int *columns,
                             Columns head) {
    Weights shares = {space, (keys.count + LANES - 1) / LANES * LANES, 1};
    float scale = 1 / sqrtf(head.stop - head.start);
    dots(shares, queries, keys, head);
    for (Int q = 0; q < queries.count; q++) {
        float *scores = at(shares, q, 0);
        for (int k = 0, last = columns[q]; k < shares.down; k++)
            scores[k] = k <= last ? scores[k] * scale : -INFINITY;
        softmax(scores, shares.down);
    }
    return shares;
}

void attend_packed(float *out, float *queries, float *keys, float *values, const Int *columns,
                   const Int *first_query, const Int *first_key, Int samples, Int heads,
                   Int head_width) {
#pragma omp parallel for schedule(dynamic)
    for (Int s = 0; s < samples; s++) {
        float space[BLOCK * MOST_KEYS];
        Int width = heads * head_width, k = first_key[s] * width;
        for (Int first = first_query[s]; first < first_query[s + 1]; first += BLOCK) {
            Int q = first * width, count = MIN(BLOCK, first_query[s + 1] - first);
            Int seen = columns[first + count - 1] + 1;
            for (Int c = 0; c < width; c += head_width) {
                Columns head = {c, c + head_width};
                Weights shares = causal_shares(space, (Rows){queries + q, count, width},
                                               (Rows){keys + k, seen, width}, columns + first, head);
                add_product((Rows){out + q, count, width}, shares, (Rows){values + k, seen, width},
                            head);
            }
        }
    }
}

void attend_packed_backward(float *to_queries, float *to_keys, float *to_values, float *to_out,
                            float *queries, float *keys, float *values, const Int *columns,
                            const Int *first_query, const Int *first_key, Int samples, Int heads,
                            Int head_width) {
#pragma omp parallel for schedule(dynamic)
    for (Int s = 0; s < samples; s++) {
        float space[BLOCK * MOST_KEYS], spare[BLOCK * MOST_KEYS];
        Int width = heads * head_width, k = first_key[s] * width;
        for (Int first = first_query[s]; first < first_query[s + 1]; first += BLOCK) {
            Int q = first * width, count = MIN(BLOCK, first_query[s + 1] - first);
            Int seen = columns[first + count - 1] + 1;
            Rows asking = {queries + q, count, width}, to_sums = {to_out + q, count, width};
            Rows seen_keys = {keys + k, seen, width};
            for (Int c = 0; c < width; c += head_width) {
                Columns head = {c, c + head_width};
                Weights shares = causal_shares(space, asking, seen_keys, columns + first, head);
                Weights to_scores = {memset(spare, 0, count * shares.down * sizeof(float)),
                                     shares.down, 1};
                dots(to_scores, to_sums, (Rows){values + k, seen, width}, head);
                for (Int i = 0; i < count; i++)
                    softmax_backward(at(to_scores, i, 0), at(shares, i, 0), shares.down,
                                     1 / sqrtf(head_width));
                add_product((Rows){to_queries + q, count, width}, to_scores, seen_keys, head);
                add_product((Rows){to_keys + k, seen, width}, transposed(to_scores), asking, head);
                add_product((Rows){to_values + k, seen, width}, transposed(shares), to_sums, head);
            }
        }
    }
}

/* ---- Functions of one row ---- */

/* Replace x with y = u * sigmoid(u * (linear + cubic * u^2)), where u = x + bias.
 * `slope` gets the derivative, and may be null. */
void gelu(float *restrict x, float *restrict slope, const float *restrict bias, Int rows, Int width,
          float linear, float cubic) {
#pragma omp parallel for
    for (Int r = 0; r < rows; r++)
#pragma omp simd
        for (Int c = 0; c < width; c++) {
            float u = x[r * width + c] + bias[c];
            float gate = 1 / (1 + exponential(-u * (linear + cubic * u * u))), y = u * gate;
            x[r * width + c] = y;
            if (slope)
                slope[r * width + c] = gate + (1 - gate) * y * (linear + 3 * cubic * u * u);
        }
}

/* Replace the slope with `to_x`. `to_bias` must start at zero. */
void gelu_backward(float *slope, float *to_bias, const float *to_y, Int rows, Int width) {
#pragma omp parallel
    {
        Columns columns = own_columns(width);
        for (Int r = 0; r < rows; r++)
            for (Int c = columns.start; c < columns.stop; c++)
                to_bias[c] += slope[r * width + c] *= to_y[r * width + c];
    }
}

void rms_norm(float *y, float *scale, const float *x, Int rows, Int width, float eps) {
#pragma omp parallel for
    for (Int r = 0; r < rows; r++) {
        float factor = scale[r] = 1 / sqrtf(dot(x + r * width, x + r * width, width) / width + eps);
        for (Int c = r * width; c < (r + 1) * width; c++) y[c] = x[c] * factor;
    }
}

/* Replace y with `to_x`. */
void rms_norm_backward(float *y, const float *to_y, const float *scale, Int rows, Int width) {
#pragma omp parallel for
    for (Int r = 0; r < rows; r++) {
        float along = dot(to_y + r * width, y + r * width, width) / width, factor = scale[r];
        for (Int c = r * width; c < (r + 1) * width; c++) y[c] = (to_y[c] - along * y[c]) * factor;
    }
}

/* Replace the logits with the gradient of the summed loss. */
void cross_entropy(float *logits, float *losses, const Int *answers, Int rows, Int width) {
#pragma omp parallel for
    for (Int r = 0; r < rows; r++) {
        float *own = logits + r * width, right = own[answers[r]];
        losses[r] = softmax(own, width) - right;
        own[answers[r]] -= 1;
    }
}
