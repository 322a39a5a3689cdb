// An include with an unusual suffix.

inline float churn(float x, int rounds) {
    float y = 0.25f;
    for (int i = 0; i < rounds; i++) { // hot
        x = x * x - 1.8f;              // hot
        y = y * 0.98f + x;             // hot
    }
    return x + y;
}
