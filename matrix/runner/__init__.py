"""Runs beside the ranks: it compiles, proves, launches and judges.

It is copied into containers with parts of `matrix.core`, and uses the standard library only. The
driver never imports it. Each container compiles it anew, so the large parts that most jobs do not
need are imported where they are used.
"""
