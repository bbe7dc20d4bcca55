m4_define([MPICH_VERSION_m4],[3.9.0])
