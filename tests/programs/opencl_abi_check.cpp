// Compiles only if agent/shims/opencl/abi.h agrees with Khronos's headers.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <CL/cl_layer.h>

#include <cstddef>
#include <tuple>
#include <type_traits>

#include "opencl/abi.h"

template <class T>
constexpr bool is_word = std::is_integral_v<T> || std::is_pointer_v<T>;

template <class Result, class... Arguments>
constexpr bool agrees(Result (*)(Arguments...), size_t count, status_place place) {
    using Last = std::tuple_element_t<sizeof...(Arguments), std::tuple<void, Arguments...>>;
    status_place real = std::is_same_v<Result, cl_int>   ? STATUS_RETURNED
                        : std::is_same_v<Last, cl_int *> ? STATUS_LAST
                                                         : STATUS_NONE;
    return sizeof...(Arguments) == count && count <= MAX_ARGUMENTS && place == real &&
           (is_word<Arguments> && ...);
}

#define CALL(place, name, count, status)                                             \
    static_assert(offsetof(cl_icd_dispatch, name) == place * sizeof(void *), #name); \
    static_assert(agrees(decltype(cl_icd_dispatch::name)(), count, STATUS_##status), #name);
#include "opencl/calls.h"

#define X(name, value) static_assert(CL_##name == value, #name);
OPENCL_CONSTANTS(X)

static_assert(sizeof(cl_icd_dispatch) == DISPATCH_ENTRIES * sizeof(void *));
static_assert(CL_PROFILING_COMMAND_SUBMIT == OCL_PROFILING_COMMAND_QUEUED + 1);
static_assert(CL_PROFILING_COMMAND_START == OCL_PROFILING_COMMAND_QUEUED + 2);
static_assert(agrees(clEnqueueMemcpyINTEL_fn(), 8, STATUS_RETURNED));
static_assert(agrees(clEnqueueMemFillINTEL_fn(), 8, STATUS_RETURNED));
static_assert(agrees(clEnqueueMemsetINTEL_fn(), 7, STATUS_RETURNED));
static_assert(agrees(clCreateCommandBufferKHR_fn(), 4, STATUS_LAST));
static_assert(agrees(clRetainCommandBufferKHR_fn(), 1, STATUS_RETURNED));
static_assert(agrees(clReleaseCommandBufferKHR_fn(), 1, STATUS_RETURNED));
static_assert(agrees(clCommandNDRangeKernelKHR_fn(), 12, STATUS_RETURNED));
static_assert(agrees(clEnqueueCommandBufferKHR_fn(), 6, STATUS_RETURNED));

int main() {}
