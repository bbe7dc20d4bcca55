/* In the real suite, configure writes this. */
