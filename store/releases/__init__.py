"""What changes the live version: a build on its way there, and the commands of an operator."""
