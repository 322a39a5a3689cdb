"""What a GPU's counters say: over time, for each kernel, and for each path to memory.

A *reading* holds a whole device's counters for one interval. It is *attributed* to a kernel if no
other command ran in it. A *path* is a way that bytes take, such as from DRAM or over PCIe. Which
metric means what is the vendor's knowledge: see `common.vendors.Metrics`.
"""
