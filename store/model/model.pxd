# Compiled as it is, which takes a quarter off its part of a request.
