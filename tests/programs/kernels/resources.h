static inline float scaled(float x) {
    return x * x * FACTOR;
}
