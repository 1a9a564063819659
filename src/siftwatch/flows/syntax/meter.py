"""Prints a capture's flows, one a line, as nfstream meters them.

This runs as a process of its own: nfstream forks, pins its caller to one core and swallows Ctrl-C.
"""

FIELDS = ("ts", "duration", "src_ip", "src_port", "dst_ip", "dst_port", "proto", "service")
FIELDS += ("src_packets", "dst_packets", "src_bytes", "dst_bytes", "src_flags", "dst_flags")
FIELDS += ("icmp_type", "icmp_code")
