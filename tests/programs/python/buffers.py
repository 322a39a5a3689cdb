"""Allocates and releases OpenCL's kinds of memory in a known order."""

import time

import pyopencl as cl

MB, FLAGS = 1 << 20, cl.mem_flags.READ_WRITE
FLOATS = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)

context = cl.create_some_context(interactive=False)
small = [cl.Buffer(context, FLAGS, 2 * MB) for _ in range(3)]  # small
image = cl.create_image(context, FLAGS, FLOATS, (512, 512))  # image
shared = cl.SVMAllocation(context, MB, 0, cl.svm_mem_flags.READ_WRITE)  # shared
large = cl.Buffer(context, FLAGS, 64 * MB)  # large
large.get_sub_region(0, MB).release()
large.release()
time.sleep(0.1)
cl.Buffer(context, FLAGS, 32 * MB).release()  # later
shared.release()
image.release()
for each in small:
    each.release()
