// Multiplies matrices with oneDNN, whose kernels are generated at run time.
#include <dnnl.h>

#include <ctime>
#include <vector>

int main() {
    const int size = 512;
    std::vector<float> a(size * size, 1), b(a), c(a);
    while (std::clock() < CLOCKS_PER_SEC)
        dnnl_sgemm('N', 'N', size, size, size, 1, a.data(), size, b.data(), size, 0, c.data(), size);
    return c[0] != size;
}
