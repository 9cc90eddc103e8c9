# The kernel lab's commands, which are part of the program.
