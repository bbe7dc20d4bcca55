"""Places the ranks of a launcher's line on our nodes, and puts our names in its host lists."""

import re
from collections import Counter

from matrix.core.protocol.launcher_line import (
    COUNTS,
    HOST_FILES,
    LauncherForm,
    LauncherLine,
    ReadFile,
    Section,
)
from matrix.core.protocol.placement import (
    HostList,
    LayoutError,
    check_size,
    entries_in_file,
    hosts_in_file,
    hosts_in_rank_file,
    in_blocks,
    numbered,
    other_nodes,
    ranks_on_each,
    shares,
    spelled,
    with_our_hosts,
)

_NUMBERED_HOST = re.compile(r"(?:node|\+n)([0-9]{1,9})")


def place(
    line: LauncherLine, form: LauncherForm, ranks: int, read: ReadFile, this_host: str = ""
) -> None:
    """Give each section its count, and each rank its node. Raise LayoutError if they do not fit.

    A section gets `ranks` if nothing on the line says how many it has.
    """
    try:
        _place(line, form, ranks, read, this_host)
    except LayoutError as error:
        allocation = form["allocation"]
        if not form["stands_in"] or len(allocation) < len(line.sections):
            raise
        if not all(s.count for s in line.sections) or line.ranks > len(allocation):
            counts = shares(len(allocation), len(line.sections))
            for section, count in zip(line.sections, counts, strict=True):
                section.count = count
            line.drop_flags(lambda flag: flag.name in COUNTS)
        line.nodes, line.keeps_its_layout = allocation, False
        line.drop_flags(lambda flag: flag.rank_file)
        layout = spelled(ranks_on_each(allocation))
        line.notes.append(f"a launch ran with layout={layout} in place of its own, where {error}")


def _place(
    line: LauncherLine, form: LauncherForm, ranks: int, read: ReadFile, this_host: str
) -> None:
    names = form["node_names"]
    available = max(len(names), 1)
    if names and line.rank_file:
        ranks = _ranks_in_file(line.rank_file, read, ranks, available, this_host)
    lists = [_hosts_of(section, read, ranks, available) for section in line.sections]
    common = next(filter(None, lists), None) or _implied_hosts(line, form)
    lists = [each or common for each in lists]
    for section, hosts in zip(line.sections, lists, strict=True):
        if hosts and line.each_node:
            hosts = hosts.with_slots(line.each_node)
        section.count = section.count or (hosts.slots if hosts else ranks)
    check_size(line.ranks, min(len(dict(common.hosts)) if common else available, 2))
    if not names:
        return
    if common is None:
        line.nodes = in_blocks(line.ranks, form["spread"])
        return
    hosts_of_slots = _dealt(line, [each or common for each in lists], form)
    nodes = numbered(hosts_of_slots, names, this_host)
    used = nodes[: line.ranks]
    check_size(line.ranks, len(set(used)))
    if max(used) >= available:
        raise other_nodes(ranks_on_each(used), available)
    line.nodes = [node for node in nodes if node < available]
    ours = names if len(names) > 1 else ["localhost"]
    pairs = zip(hosts_of_slots, nodes, strict=True)
    _rename(line, form, {host: ours[node] for host, node in pairs if node < available}, read)


def _rename(line: LauncherLine, form: LauncherForm, ours: dict[str, str], read: ReadFile) -> None:
    """Give the line's hosts our names, if this launcher can read the lists as they are written."""
    flags = [flag for flag in line.flags if flag.names_hosts]
    # Hydra takes one list, for the whole job.
    if form["in_turn"] and flags not in ([], [f for f in line.sections[0].flags if f in flags][:1]):
        line.keeps_its_layout = False
    for flag in flags:
        (value,), is_a_file = flag.values, flag.name in HOST_FILES
        entries = entries_in_file(read(value) or b"") if is_a_file else value.split(",")
        renamed = with_our_hosts(entries, ours)
        syntax = re.compile(rf"\w+{form['after_a_host'][is_a_file]}")
        line.keeps_its_layout &= bool(renamed) and all(map(syntax.fullmatch, renamed))
        # Open MPI would count the cores of this machine, which say nothing of the user's hosts.
        if is_a_file and not form["in_turn"]:
            renamed = [
                f"{e} slots=1" if e.isalnum() and renamed.count(e) == 1 else e for e in renamed
            ]
        line.renamed[value] = renamed


def _ranks_in_file(name: str, read: ReadFile, ranks: int, available: int, this_host: str) -> int:
    """The launcher reads a rank file itself, so each host in it must be one of ours."""
    content = read(name)
    if content is None:
        instead = shares(max(ranks, available), available)
        raise LayoutError(f"the rank file {name} is not there", instead)
    hosts = hosts_in_rank_file(content)
    check_size(len(hosts), len(set(hosts)))
    for host in hosts:
        number = _NUMBERED_HOST.fullmatch(host)
        if host not in ("localhost", this_host) and not (number and int(number[1]) < available):
            fault = f"the rank file {name} names {host}, which is not one of the cell's nodes"
            raise LayoutError(fault, list(Counter(hosts).values()))
    return len(hosts) or ranks


def _hosts_of(section: Section, read: ReadFile, ranks: int, available: int) -> HostList | None:
    if not section.host_file:
        return section.hosts if section.hosts.hosts else None
    content = read(section.host_file)
    in_file = hosts_in_file(content or b"")
    if not in_file.hosts:
        fault = "is not there" if content is None else "names no host"
        instead = shares(max(ranks, available), available)
        raise LayoutError(f"the host file {section.host_file} {fault}", instead)
    if in_file.in_turn is None:
        in_file.in_turn = section.hosts.in_turn
    if section.hosts.hosts:  # the list then chooses among the file's hosts
        slots = dict(in_file.hosts)
        in_file.hosts = [(h, slots.get(h, n) if n == 1 else n) for h, n in section.hosts.hosts]
    return in_file


def _implied_hosts(line: LauncherLine, form: LauncherForm) -> HostList | None:
    """Return the hosts of a line that names none, unless its ranks are simply dealt in blocks."""
    names, allocation = form["node_names"] or ["localhost"], form["allocation"]
    if allocation:
        return HostList([(names[node], 1) for node in allocation], allocation != sorted(allocation))
    if line.each_node and line.ranks and form["node_names"]:
        nodes = -(-line.ranks // line.each_node)
        check_size(line.ranks, nodes)
        return HostList([(f"host{node}", 1) for node in range(nodes)])
    if line.each_node or (line.mapping == "node" and line.ranks):
        return HostList([(name, 1) for name in names])
    return None


def _dealt(line: LauncherLine, lists: list[HostList], form: LauncherForm) -> list[str]:
    """Sections that have one list in common take its slots one after another."""
    totals: Counter[int] = Counter()
    for section, hosts in zip(line.sections, lists, strict=True):
        totals[id(hosts)] += section.count
    slots = {}
    for hosts in lists:
        in_turn = form["in_turn"] if hosts.in_turn is None else hosts.in_turn
        asked = HostList(hosts.hosts, in_turn or line.mapping == "seq")
        if line.each_node:
            asked = asked.with_slots(line.each_node)
        slots[id(hosts)] = iter(asked.deal(totals[id(hosts)], by_node=line.mapping == "node"))
    sections = zip(line.sections, lists, strict=True)
    dealt = [next(slots[id(hosts)]) for section, hosts in sections for _ in range(section.count)]
    return [*dealt, *slots[id(lists[0])]]
