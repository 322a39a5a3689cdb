"""The sentences that go with tables."""
