"""KDD Cup 1999 and NSL-KDD, which come without a header."""

from siftwatch.flows.formats.declaration import Headerless, Table

_FEATURES = """
    duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot
    num_failed_logins logged_in num_compromised root_shell su_attempted num_root num_file_creations
    num_shells num_access_files num_outbound_cmds is_host_login is_guest_login count srv_count
    serror_rate srv_serror_rate rerror_rate srv_rerror_rate same_srv_rate diff_srv_rate
    srv_diff_host_rate dst_host_count dst_host_srv_count dst_host_same_srv_rate
    dst_host_diff_srv_rate dst_host_same_src_port_rate dst_host_srv_diff_host_rate
    dst_host_serror_rate dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate
"""
_ROW = r"(?i)[\d.,]+ (tcp|udp|icmp) "

KDD = Table(
    name="kdd",
    title="KDD",
    signs=("protocol_type", "dst_host_srv_rerror_rate"),
    headerless=(Headerless(_FEATURES + "label", _ROW), Headerless(_FEATURES, _ROW)),
)

NSL_KDD = Table(
    name="nsl-kdd",
    title="NSL-KDD",
    signs=(*KDD.signs, "difficulty"),
    # Its releases and their copies call the 43rd column by several names.
    rename=lambda name: "difficulty" if name in ("level", "last_flag", "score") else name,
    headerless=(Headerless(_FEATURES + "label difficulty", _ROW),),
)
