"""Opens Linux's perf events, and copies their rings."""
