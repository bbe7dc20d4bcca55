include $(top_srcdir)/Makefile_single.mtest
stray_SOURCES = says.c
stray_CPPFLAGS = $(AM_CPPFLAGS) \
    -DSTRAY
