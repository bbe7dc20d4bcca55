int number_in(const char *name);
