"""What happened over time.

A *track* is a table of `cardprof timeline`, and a *lane* is a row of the viewer's timeline. A *run*
is one turn of a thread on a CPU. A *hole* is a time in which many CPUs were idle.
"""
