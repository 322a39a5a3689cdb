// With -DENGINE: a stand-in for PyTorch's autograd engine, whose worker launches through the stand-in
// for CUPTI. Without: a program that calls it as libtorch_python does, in the way that argv[1] names.
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

extern "C" void call(int id);
enum { LAUNCH = 1, WAIT = 5 };

namespace at {
struct Tensor {
    int value;
};
}  // namespace at
namespace torch::autograd {
struct Edge {};
using Tensors = std::vector<at::Tensor>;
struct Engine {
    Tensors execute(const std::vector<Edge> &, const Tensors &, bool, bool, bool,
                    const std::vector<Edge> &);
};
}  // namespace torch::autograd
using namespace torch::autograd;

#ifdef ENGINE
static pthread_barrier_t both;
extern "C" void meet_in_twos() { pthread_barrier_init(&both, nullptr, 2); }
extern "C" void gradient() { call(LAUNCH); }

Tensors Engine::execute(const std::vector<Edge> &, const Tensors &given, bool meets, bool,
                        bool fails, const std::vector<Edge> &) {
    if (meets) pthread_barrier_wait(&both);
    std::thread([] { pthread_setname_np(pthread_self(), "pt_autograd_0"), gradient(); }).join();
    if (meets) pthread_barrier_wait(&both);
    if (fails) throw 7;
    return given;
}
#else
#include <nvtx3/nvToolsExt.h>

extern "C" void meet_in_twos();
static int backward(bool meets, bool fails) {
    return Engine().execute({}, {{42}}, meets, false, fails, {}).at(0).value;
}
extern "C" int first_loss() { return backward(false, false); }
extern "C" int failing_loss() {
    try {
        return backward(false, true);
    } catch (int thrown) {
        return thrown;
    }
}
extern "C" void loader() { call(LAUNCH); }

int main(int, char **argv) {
    void *shim = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_LAZY);
    ((int (*)())dlsym(shim, "InitializeInjection"))();
    call(6);  // An allocation.
    if (!strcmp(argv[1], "rivals")) {
        meet_in_twos();
        std::thread other(backward, true, false);
        backward(true, false), other.join();
        return 0;
    }
    int sum = failing_loss();
    nvtxRangePushA("step");
    call(LAUNCH);
    sum += first_loss();
    std::thread(loader).join();  // It is no worker, so it is not part of the step.
    nvtxRangePop();
    call(WAIT);
    return sum;
}
#endif
