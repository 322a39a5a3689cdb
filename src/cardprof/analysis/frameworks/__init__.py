"""What a launch's stack says in the terms of a framework, with a file for each framework.

In PyTorch an *operator* is one call of its tensor library, such as `aten::mm`, and an *nn.Module*
is a part of a model.
"""
