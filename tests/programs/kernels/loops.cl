// Each kernel spends its time on the lines marked "hot".
#include "churn.inc"

kernel void own_loop(global float *data, int rounds) {
    size_t at = get_global_id(0);
    float x = data[at], y = 0.5f;
    for (int i = 0; i < rounds; i++) { // hot
        x = x * x - 1.9f;              // hot
        y = y * 0.99f + x;             // hot
    }
    data[at] = x + y;
}

kernel void included_loop(global float *data, int rounds) {
    size_t at = get_global_id(0);
    data[at] = churn(data[at], rounds);
}

kernel void never_run(global float *data, int rounds) {
    data[get_global_id(0)] = sqrt(data[get_global_id(0)]) / rounds + exp(data[0]);
}
