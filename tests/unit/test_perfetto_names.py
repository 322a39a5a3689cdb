"""Our part of Perfetto's format matches Perfetto's own definition, and both can be imported."""

from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as theirs

from cardprof.proto import perfetto_pb2 as ours


def assert_is_part_of(part, whole):
    assert part.full_name.split(".", 2)[2] == whole.full_name.split(".", 2)[2]
    for enum in part.enum_types:
        numbers = {value.name: value.number for value in whole.enum_types_by_name[enum.name].values}
        assert all(numbers[value.name] == value.number for value in enum.values)
    for field in part.fields:
        upstream = whole.fields_by_name[field.name]
        assert (field.number, field.type) == (upstream.number, upstream.type)
        if field.message_type:
            assert_is_part_of(field.message_type, upstream.message_type)


def test_every_message_and_field_has_perfettos_name_number_and_type():
    assert_is_part_of(ours.Trace.DESCRIPTOR, theirs.Trace.DESCRIPTOR)
