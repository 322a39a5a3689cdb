"""Short names say what a function is, never look alike, and find their function again."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.analysis.select.selection import matcher
from cardprof.analysis.table import Column
from cardprof.formats.text_table import grid
from cardprof.symbols.naming.short_names import forms, shortened


def elementwise(functor):
    return (
        f"void at::native::vectorized_elementwise_kernel<4, at::native::{functor}, "
        f"std::array<char*, 3ul>>(int, at::native::{functor}, std::array<char*, 3ul>)"
    )


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("ns::Matrix::at(int, int) const &", "ns::Matrix::at"),
        ("unsigned long const* sum<float>(float const*)", "sum<float>"),
        ("(anonymous namespace)::f[abi:cxx11](int) (.cold)", "f (.cold)"),
        ("decltype(fp + fp0) add<int>(int, int)", "add<int>"),
        ("Less::operator()(int, int) const", "Less::operator()"),
        ("bool operator< <int>(Box<int>, Box<int>)", "operator< <int>"),
        ("ns::operator<<(std::ostream&, ns::Point const&)", "ns::operator<<"),
        ("Ptr<int>::operator->() const", "Ptr<int>::operator->"),
        ("Box::operator unsigned long() const", "Box::operator unsigned long"),
        ("operator new[](unsigned long)", "operator new[]"),
        ("void* operator new<int>(unsigned long)", "operator new<int>"),
        ("run(int) const::'lambda0'(long)::operator()(long) const", "run::{lambda0}"),
        ("run(int)::{lambda(long)#2}::operator()(long) const", "run::{lambda#2}"),
        ("main::$_0::operator()() const", "main::$_0"),
        ("non-virtual thunk to Job::~Job()", "non-virtual thunk to Job::~Job"),
        ("solve(int) (OpenMP region 1, line 30)", "solve (OpenMP region 1, line 30)"),
        ("f(int) or ns::g(long)", "f or ns::g"),
        ("f(int) or plain", "f or plain"),
        (
            elementwise("CUDAFunctor_add<float>"),
            "at::native::vectorized_elementwise_kernel<CUDAFunctor_add>",
        ),
        (
            elementwise(
                "silu_kernel(at::Iterator&)::'lambda'()::operator()() const::'lambda'(int)"
            ),
            "at::native::vectorized_elementwise_kernel<silu_kernel>",
        ),
    ],
)
def test_a_short_name_says_what_the_function_is(name, short):
    assert shortened([name]) == {name: short}


@pytest.mark.parametrize(
    "name",
    [
        "<alloc::vec::Vec<T> as core::ops::drop::Drop>::drop::h0123456789abcdef",
        "core::ptr::drop_in_place<(u8, fn(u8) -> u8)>",
        "<fn(A) as Trait>::call",
        "main.(*Server).Serve.func1",
        "slices.Sort[go.shape.func(int)]",
        "long Reload$Early.applyAsLong(long)",
        "void java.lang.String.<init>(byte[])",
        "Block.forward.<locals>.<lambda>",
        "JS:*churn /app/main(1).js:3:14",
        "RegExp:a(b)",
        "solve (OpenMP region 1)",
        "Memcpy HtoD (Pageable)",
        "unpaired<(int)",
        "f<" * 500 + "int" + ">" * 500 + "()",
    ],
)
def test_other_names_stay_as_they_are(name):
    assert forms(name) == (name,)


def test_namesakes_keep_what_tells_them_apart():
    names = [elementwise(f"CUDAFunctor_add<{kind}>") for kind in ("float", "double")]
    assert shortened(names[:1], names)[names[0]].endswith("kernel<4, CUDAFunctor_add<float>>")
    overloads = ["f(std::string const&)", "f(int)", "f"]
    assert set(shortened(overloads).values()) == {"f(string const&)", "f(int)", "f"}


def test_a_narrow_terminal_does_not_make_two_rows_alike():
    names = ["x" * 30 + "a", "x" * 30 + "b", "y" * 31]
    text = grid([Column("function", "Function")], [{"function": name} for name in names], 20)
    assert text.splitlines()[1:] == [*names[:2], "y" * 17 + "..."]


def listed(items, brackets):
    return st.lists(items, max_size=3).map(lambda all: brackets[0] + ", ".join(all) + brackets[1])


def concatenated(*parts):
    return st.tuples(*parts).map("".join)


SCOPES = st.sampled_from(["", "a::", "b::", "(anonymous namespace)::", "a::run(int) const::"])
TYPES = st.recursive(
    st.sampled_from(["int", "char const*", "4", "(a::Mode)1", "a::Add", "b::Add", "f()::$_0"]),
    lambda inner: (
        concatenated(SCOPES, st.sampled_from(["Box", "array"]), listed(inner, "<>"))
        | concatenated(st.just("void (*)"), listed(inner, "()"))
    ),
    max_leaves=5,
)
FUNCTIONS = concatenated(
    st.sampled_from(["", "void ", "a::Box<int> const* "]),
    SCOPES,
    st.sampled_from(["f", "g", "operator()", "operator+="]),
    st.just("") | listed(TYPES, "<>"),
    listed(TYPES, "()"),
    st.sampled_from(["", " const", " (.cold)"]),
)


@given(FUNCTIONS)
def test_any_function_loses_its_parameters_and_return_type(name):
    brief = forms(name)[0].removesuffix(" (.cold)")
    assert not brief.startswith(("void", "a::Box"))
    assert brief.endswith(("f", "g", "operator()", "operator+=", ">"))
    assert len(forms(name)[0]) < len(name)


@given(st.sets(FUNCTIONS | concatenated(FUNCTIONS, st.just(" or "), FUNCTIONS), max_size=8))
def test_short_names_differ_and_each_finds_its_function(names):
    short = shortened(names)
    assert len(set(short.values())) == len(names)
    for name in names:
        assert shortened([name], names) == {name: short[name]}
        known = [("module", each, "a.cpp") for each in names]
        for typed in (short[name], f"{short[name]} [a.cpp]"):
            assert matcher("function", [typed], known)(("module", name, "a.cpp"))
        assert matcher("kernel", [short[name]], [(name, "")])((name, ""))


@given(st.lists(st.sampled_from([*"<>()[]{}' ,:*.\né", "::", "f", "operator", " or ", "'lambda'"])))
def test_no_text_breaks_the_parser(tokens):
    name = "".join(tokens) + "()"
    assert forms(name)[-1] == name
    assert all(forms(name))
