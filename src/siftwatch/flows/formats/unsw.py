"""UNSW-NB15: the training and test sets, and the four full files, which have no header."""

from siftwatch.flows.formats.declaration import Headerless, Table

_FULL = """
    srcip sport dstip dsport proto state dur sbytes dbytes sttl dttl sloss dloss service sload dload
    spkts dpkts swin dwin stcpb dtcpb smean dmean trans_depth response_body_len sjit djit stime
    ltime sinpkt dinpkt tcprtt synack ackdat is_sm_ips_ports ct_state_ttl ct_flw_http_mthd
    is_ftp_login ct_ftp_cmd ct_srv_src ct_srv_dst ct_dst_ltm ct_src_ltm ct_src_dport_ltm
    ct_dst_sport_ltm ct_dst_src_ltm attack_cat label
"""

UNSW = Table(
    name="unsw-nb15",
    title="UNSW-NB15",
    signs=("sttl", "ct_state_ttl"),
    headerless=(Headerless(_FULL, r"[\d.]+ \S+ [\d.]+ \S+ [a-z]"),),
)
