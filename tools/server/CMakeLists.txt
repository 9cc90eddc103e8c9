# The serve command, which is part of the program.
