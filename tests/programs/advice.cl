// Mistakes, each followed by its repair. advice.c launches them.
#define KERNEL(name) kernel void name(global const float *restrict in, global float *restrict out, int n)
#define ID get_global_id(0)
#define STEP(x) x = x * x * 0.25f + 0.3f
#define STEPS_4(x) STEP(x); STEP(x); STEP(x); STEP(x)

// Does nothing. Its launches mark where each case begins and ends.
KERNEL(mark) {}

KERNEL(tuned) {
    global const float16 *from = (global const float16 *)in + 4 * ID;
    float16 a = from[0], b = from[1], c = from[2], d = from[3];
    for (int i = 0; i < n; i++) {
        STEP(a); STEP(b); STEP(c); STEP(d);
    }
    ((global float16 *)out)[ID] = a + b + c + d;
}

KERNEL(scale) { out[ID] = in[ID] * 0.5f + 1; }

// The first item has nearly all of the work.
KERNEL(lopsided) {
    int count = get_global_size(0);
    for (int item = ID ? count : 0; item < count; item++) {
        global const float16 *from = (global const float16 *)in + 4 * item;
        float16 a = from[0], b = from[1], c = from[2], d = from[3];
        for (int i = 0; i < n; i++) {
            STEP(a); STEP(b); STEP(c); STEP(d);
        }
        ((global float16 *)out)[item] = a + b + c + d;
    }
}

KERNEL(precise) {
    float16 x = ((global const float16 *)in)[ID], sum = 0;
    for (int i = 0; i < n; i++) sum += pow(x + i, 5.0f);
    ((global float16 *)out)[ID] = sum;
}

KERNEL(cheap) {
    float16 x = ((global const float16 *)in)[ID], sum = 0;
    for (int i = 0; i < n; i++) sum += (x + i) * (x + i) * (x + i) * (x + i) * (x + i);
    ((global float16 *)out)[ID] = sum;
}

// Sums the eight fields of each record.
#define SUM_8(field) field(0) + field(1) + field(2) + field(3) + field(4) + field(5) + field(6) + field(7)
#define IN_RECORD(k) in[(ID * n + k) & 0x3fffff]
#define IN_ARRAY(k) in[k * (size_t)n + ID]
KERNEL(strided) { out[ID] = SUM_8(IN_RECORD); }
KERNEL(contiguous) { out[ID] = SUM_8(IN_ARRAY); }

// `one_side` stands for the same work, sorted by side.
#define OTHER_STEPS(x) x = x * 0.9f + 0.01f; x = x * x + 0.1f; x = x * 0.8f + 0.02f; x = x * x + 0.1f
KERNEL(both_sides) {
    float16 x = ((global const float16 *)in)[ID];
    for (int i = 0; i < n; i++) {
        float16 a = x, b = x;
        STEPS_4(a); OTHER_STEPS(b);
        x = x > 0.2f ? a : b;
    }
    ((global float16 *)out)[ID] = x;
}

KERNEL(one_side) {
    float16 x = ((global const float16 *)in)[ID];
    if (ID % 2)
        for (int i = 0; i < n; i++) { STEPS_4(x); }
    else
        for (int i = 0; i < n; i++) { OTHER_STEPS(x); }
    ((global float16 *)out)[ID] = x;
}

// Most items pass the check, which makes masks too.
KERNEL(guarded) {
    if (ID < n) out[ID] = in[ID] * 0.5f + 1;
}

KERNEL(dividing) {
    float16 x = ((global const float16 *)in)[ID], by = x + 2;
    for (int i = 0; i < n; i++) x = x / by + 1;
    ((global float16 *)out)[ID] = x;
}

KERNEL(multiplying) {
    float16 x = ((global const float16 *)in)[ID], by = 1 / (x + 2);
    for (int i = 0; i < n; i++) x = x * by + 1;
    ((global float16 *)out)[ID] = x;
}

// Intel's compiler would make vectors of its work-items, unless told that it has vectors already.
__attribute__((vec_type_hint(float16))) KERNEL(scalar) {
    float x = in[ID];
    for (int i = 0; i < n; i++) STEP(x);
    out[ID] = x;
}

// It does make vectors of these, and uses them if a work-group fills one.
KERNEL(single) {
    float x = in[ID];
    for (int i = 0; i < n; i++) STEP(x);
    out[ID] = x;
}

KERNEL(vector) {
    float16 x = ((global const float16 *)in)[ID];
    for (int i = 0; i < n; i++) STEP(x);
    ((global float16 *)out)[ID] = x;
}

#define SUM_ROWS(ahead)                                    \
    global const float16 *rows = (global const float16 *)in; \
    float16 sum = 0;                                       \
    for (int i = 0; i < n; i++) {                          \
        ahead;                                             \
        sum += rows[i];                                    \
    }                                                      \
    ((global float16 *)out)[ID] = sum;
#define AHEAD(k) __builtin_prefetch(rows + i + 1024 * k)
KERNEL(prefetching) { SUM_ROWS(AHEAD(1); AHEAD(2); AHEAD(3); AHEAD(4); AHEAD(5); AHEAD(6)) }
KERNEL(streaming) { SUM_ROWS() }
