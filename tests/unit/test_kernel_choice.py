"""What `--kernel` and `--launches` ask of an agent, and which kernels a name matches."""

import ctypes

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.agent.gpu.nvidia.kernel_patterns import expression
from cardprof.common.errors import CardprofError
from cardprof.proto.raw_pb2 import GpuSampling
from cardprof.recording.plan import plan_of
from cardprof.recording.request import Request

ADD = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<c10::BFloat16>, "
    "std::array<char*, 3ul> >(int, at::native::CUDAFunctor_add<c10::BFloat16>, "
    "std::array<char*, 3ul>)"
)
SOFTMAX = "void at::native::(anonymous namespace)::cunn_SoftMaxForward<8, float>(float*, int)"
SUMS, PLAIN = "void sums<48, 256>(float*)", "gemm_128x64"
KERNELS = (ADD, SOFTMAX, SUMS, "void sums<48, 2560>(float*)", "scale(float*)", "rescale()", PLAIN)


def matched(name, kernels=KERNELS):
    """Returns the kernels that the C library matches, as it does in the shim."""
    libc, compiled = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    assert libc.regcomp(compiled, expression([name]).encode(), 1 | 8) == 0
    found = [k for k in kernels if not libc.regexec(compiled, k.encode(), 0, None, 0)]
    libc.regfree(compiled)
    return found


@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        ("scale", ["scale(float*)"]),
        (" *scale ", ["scale(float*)", "rescale()"]),
        ("gemm", []),
        ("gemm_*", [PLAIN]),
        ("sums<48, 256>", [SUMS]),
        ("sums<48,256>", [SUMS]),
        ("vectorized_elementwise_kernel", [ADD]),
        ("at::native::vectorized_elementwise_kernel<CUDAFunctor_add<BFloat16>>", [ADD]),
        ("at::native::vectorized_elementwise_kernel<CUDAFunctor_add<float>>", []),
        ("vectorized_elementwise_kernel<*_add>", [ADD]),
        ("CUDAFunctor_add", []),
        ("*CUDAFunctor_add*", [ADD]),
        ("at::native::cunn_SoftMaxForward", [SOFTMAX]),
        ("cunn_SoftMax*", [SOFTMAX]),
    ],
)
def test_a_name_matches_its_own_kernels(name, kernels):
    assert matched(name) == kernels


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_full_name_matches_only_itself(kernel):
    assert matched(kernel) == [kernel]


@given(st.text("ab:<>()[]{}|^$.+?*, 1\\", min_size=1, max_size=12))
def test_any_name_gives_a_valid_expression(name):
    assert "zzz" not in matched(name, ["zzz"]) or "*" in name or not name.strip()


def test_a_kernel_implies_the_analysis_and_keeps_the_metrics():
    request = Request(("true",), kernels=("a*",), launch_count=3, events=("sm__inst_executed",))
    assert plan_of(request).gpu == GpuSampling(
        kind=GpuSampling.KERNELS, kernels=["a*"], launches=3, metrics=["sm__inst_executed"]
    )


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"launch_count": 2}, "needs --analysis gpu-kernels"),
        ({"kernels": ("a",), "launch_count": 0}, "whole number from 1"),
        ({"kernels": (" ",)}, "takes a name"),
        ({"kernels": ("a",), "analyses": ("gpu-hotspots",)}, "to itself"),
        ({"kernels": ("a",), "no_inject": True}, "--no-inject"),
        ({"kernels": ("a",), "gpu_interval_s": 0.1}, "leave out --gpu-interval"),
    ],
)
def test_what_cannot_go_together_is_refused(asked, words):
    with pytest.raises(CardprofError, match=words):
        plan_of(Request(("true",), **asked))
