"""The code with which a kernel starts and ends: its side of kernels/include/warpforge/port.h."""

from __future__ import annotations

from dataclasses import dataclass

from .counting import SUMS_BYTES
from .plan import MOST_BATCHED
from .regions import Counts

TIMING, TRACE = 1, 2
NAMES = {TIMING: "wf_salt_timing_v1", TRACE: "wf_salt_trace_v1"}

_MOST_RECORDS = 1 << 16
_MOST_SITE_BYTES = 1 << 18
_ENTRIES = 2048
_MOST_PROBES = 64
_DIRECTORY_BYTES = 64 + 16 * _ENTRIES
_MOST_STRIPES = 64
_MOST_POLLS = 1 << 16

REGISTERS = f""".reg .pred %wf_p, %wf_q, %wf_in, %wf_hard;
    .reg .b32 %wf_a, %wf_b, %wf_c, %wf_low, %wf_high, %wf_now, %wf_then, %wf_began, %wf_start_low;
    .reg .b32 %wf_active, %wf_lanes, %wf_below, %wf_earlier, %wf_cost, %wf_least;
    .reg .b32 %wf_turn, %wf_records, %wf_unit, %wf_stamp, %wf_count<10>;
    .reg .b32 %wf_low<{MOST_BATCHED}>, %wf_high<{MOST_BATCHED}>;
    .reg .b64 %wf_x, %wf_y, %wf_at, %wf_offer, %wf_slot, %wf_row, %wf_start, %wf_end;
    .reg .b64 %wf_block, %wf_owner, %wf_base;"""

_IS_FIRST_THREAD = """mov.u32 %wf_a, %tid.x;
    mov.u32 %wf_b, %tid.y;
    mov.u32 %wf_c, %tid.z;
    or.b32 %wf_a, %wf_a, %wf_b;
    or.b32 %wf_a, %wf_a, %wf_c;
    setp.eq.u32 %wf_q, %wf_a, 0;"""

_RECORDS = f"""mov.u32 %wf_a, %nctaid.y;
    mov.u32 %wf_b, %nctaid.z;
    mul.lo.u32 %wf_a, %wf_a, %wf_b;
    mov.u32 %wf_b, %nctaid.x;
    mul.wide.u32 %wf_x, %wf_a, %wf_b;
    min.u64 %wf_x, %wf_x, {_MOST_RECORDS};
    cvt.u32.u64 %wf_records, %wf_x;"""

_BLOCK = """mov.u32 %wf_a, %ctaid.z;
    mov.u32 %wf_b, %nctaid.y;
    mov.u32 %wf_c, %ctaid.y;
    mad.lo.u32 %wf_a, %wf_a, %wf_b, %wf_c;
    mov.u32 %wf_b, %nctaid.x;
    mov.u32 %wf_c, %ctaid.x;
    cvt.u64.u32 %wf_block, %wf_c;
    mad.wide.u32 %wf_block, %wf_a, %wf_b, %wf_block;"""

_CAPACITY = """cvt.u32.u64 %wf_a, %wf_offer;
    bfe.u32 %wf_a, %wf_a, 1, 5;
    mov.u64 %wf_y, 1;
    shl.b64 %wf_y, %wf_y, %wf_a;"""

_READ = f"ld.global.u64 %wf_offer, [{NAMES[TIMING]}];"
_IS_DIRECTORY = "and.b64 %wf_x, %wf_offer, 1;\nsetp.ne.u64 %wf_p, %wf_x, 0;"


def _rounded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@dataclass(frozen=True)
class Port:
    level: int
    description: str  # The name of its variable.
    description_bytes: int
    sites: int
    # Keeps three registers fewer: TIMING's port is read at the end, where the block waits for it,
    # and only 32 bits of the start are kept, in units of 32 ns, which is the timer's step.
    is_lean: bool

    @property
    def _key_bytes(self) -> int:
        return _rounded(4 * self.sites, 32)

    @property
    def _row_bytes(self) -> int:
        return SUMS_BYTES * (self.sites + 1)

    @property
    def _stripes(self) -> int:
        fitting = min((_MOST_SITE_BYTES - self._key_bytes) // self._row_bytes, _MOST_STRIPES)
        return 1 << fitting.bit_length() - 1 if self.level == TRACE else 0

    def _claim(self, label: str) -> str:
        """One thread sets %wf_slot from the directory in %wf_offer. It is 0 or 1 if there is none.

        The first look may be served by the SM's cache, as an entry is written only once. Without
        that, every warp of the launch would queue for one line of L2. The first warps leave an
        empty entry in that cache, and an acquiring load drops it.
        """
        fixed_bytes = _rounded(64 + self._key_bytes + self._stripes * self._row_bytes, 64)
        entry = f"""and.b32 %wf_a, %wf_b, {_ENTRIES - 1};
            mad.wide.u32 %wf_at, %wf_a, 16, %wf_base;"""
        return f"""and.b64 %wf_base, %wf_offer, -256;
            mov.u64 %wf_owner, %gridid;
            cvt.u32.u64 %wf_b, %wf_owner;
            add.u64 %wf_owner, %wf_owner, 1;
            {entry}
            ld.global.v2.u64 {{%wf_x, %wf_slot}}, [%wf_at+64];
            setp.eq.u64 %wf_p, %wf_x, %wf_owner;
            setp.ne.and.u64 %wf_p, %wf_slot, 0, %wf_p;
            @%wf_p bra {label}_claimed;
            mov.u64 %wf_slot, 0;
            add.u32 %wf_c, %wf_b, {_MOST_PROBES};
            {label}_probe:
            .pragma "nounroll";
            {entry}
            ld.volatile.global.u64 %wf_x, [%wf_at+64];
            setp.eq.u64 %wf_p, %wf_x, 0;
            @%wf_p atom.global.cas.b64 %wf_x, [%wf_at+64], 0, %wf_owner;
            setp.eq.u64 %wf_p, %wf_x, 0;
            @%wf_p bra {label}_own;
            setp.eq.u64 %wf_p, %wf_x, %wf_owner;
            @%wf_p bra {label}_wait;
            add.u32 %wf_b, %wf_b, 1;
            setp.ne.u32 %wf_p, %wf_b, %wf_c;
            @%wf_p bra {label}_probe;
            bra {label}_claimed;
            {label}_own:
            mul.wide.u32 %wf_owner, %wf_records, 64;
            add.u64 %wf_owner, %wf_owner, {fixed_bytes};
            atom.global.add.u64 %wf_x, [%wf_base], %wf_owner;
            add.u64 %wf_x, %wf_x, {_DIRECTORY_BYTES};
            add.u64 %wf_slot, %wf_base, %wf_x;
            add.u64 %wf_x, %wf_x, %wf_owner;
            {_CAPACITY}
            setp.le.u64 %wf_p, %wf_x, %wf_y;
            selp.b64 %wf_slot, %wf_slot, 1, %wf_p;
            st.volatile.global.u64 [%wf_at+72], %wf_slot;
            bra {label}_claimed;
            {label}_wait:
            mov.u32 %wf_c, {_MOST_POLLS};
            {label}_poll:
            .pragma "nounroll";
            ld.acquire.gpu.global.u64 %wf_slot, [%wf_at+72];
            sub.u32 %wf_c, %wf_c, 1;
            setp.eq.u64 %wf_p, %wf_slot, 0;
            setp.ne.and.u32 %wf_p, %wf_c, 0, %wf_p;
            @%wf_p bra {label}_poll;
            {label}_claimed:"""

    def _find_row(self) -> str:
        """Each warp's first lane finds the slot. Stripes spread the SMs' atomics.

        Without `bar.warp.sync`, ptxas takes the warp to be split for the rest of the kernel.
        """
        return f"""activemask.b32 %wf_active;
            mov.u32 %wf_below, %lanemask_lt;
            and.b32 %wf_a, %wf_active, %wf_below;
            setp.eq.u32 %wf_in, %wf_a, 0;
            mov.u64 %wf_slot, 0;
            {_RECORDS}
            ld.global.u64 %wf_offer, [{NAMES[TRACE]}];
            {_IS_DIRECTORY}
            and.pred %wf_p, %wf_p, %wf_in;
            @!%wf_p bra $wf_start_claimed;
            {self._claim("$wf_start")}
            bar.warp.sync -1;
            brev.b32 %wf_a, %wf_active;
            clz.b32 %wf_a, %wf_a;
            mov.b64 {{%wf_low, %wf_high}}, %wf_slot;
            shfl.sync.idx.b32 %wf_low, %wf_low, %wf_a, 31, %wf_active;
            shfl.sync.idx.b32 %wf_high, %wf_high, %wf_a, 31, %wf_active;
            mov.b64 %wf_slot, {{%wf_low, %wf_high}};
            setp.gt.u64 %wf_p, %wf_slot, 1;
            mov.u32 %wf_a, %smid;
            and.b32 %wf_a, %wf_a, {self._stripes - 1};
            mad.lo.u32 %wf_a, %wf_a, {self._row_bytes}, {64 + self._key_bytes};
            mad.lo.u32 %wf_a, %wf_records, 64, %wf_a;
            cvt.u64.u32 %wf_x, %wf_a;
            add.u64 %wf_row, %wf_slot, %wf_x;
            popc.b32 %wf_a, %wf_active;
            cvt.u64.u32 %wf_x, %wf_a;
            and.pred %wf_in, %wf_in, %wf_p;
            @%wf_in red.global.add.u64 [%wf_row+{SUMS_BYTES * self.sites + 8}], %wf_x;
            mov.u32 %wf_a, %laneid;
            mad.wide.u32 %wf_row, %wf_a, 8, %wf_row;
            selp.b64 %wf_row, %wf_row, 0, %wf_p;
            {_IS_FIRST_THREAD}
            and.pred %wf_p, %wf_p, %wf_q;
            selp.b64 %wf_offer, %wf_slot, 0, %wf_p;"""

    def opening(self) -> str:
        """Nothing uses TIMING's offer until the end, so its load holds nothing up.

        All threads load it. A test for the first would keep the kernel's own loads waiting.
        """
        first = self._find_row() if self.level == TRACE else "" if self.is_lean else _READ
        first += "\nmov.u64 %wf_start, %globaltimer;"
        if self.is_lean:
            first += "\nshr.u64 %wf_x, %wf_start, 5;\ncvt.u32.u64 %wf_start_low, %wf_x;"
        return f"{first}\nmov.u32 %wf_began, %clock;"

    def _write(self, counts: Counts) -> str:
        """Ends the thread. The slot starts zeroed, so a half of a record that is 0 is left out."""
        words = ["%wf_unit", *(f"%wf_count{index}" for index in range(10))]
        stamp = "\n".join(f"xor.b32 %wf_stamp, %wf_stamp, {word};" for word in words)
        second_half = """
            st.global.v4.u32 [%wf_at+96], {%wf_count2, %wf_count3, %wf_count4, %wf_count5};
            st.global.v4.u32 [%wf_at+112], {%wf_count6, %wf_count7, %wf_count8, %wf_count9};"""
        return f"""{counts.code}
            mov.u64 %wf_y, {self.description};
            cvta.global.u64 %wf_y, %wf_y;
            mov.u64 %wf_x, %gridid;
            xor.b64 %wf_x, %wf_x, %wf_y;
            cvt.u32.u64 %wf_stamp, %wf_x;
            xor.b64 %wf_x, %wf_start, %wf_end;
            mov.b64 {{%wf_low, %wf_high}}, %wf_x;
            xor.b32 %wf_stamp, %wf_stamp, %wf_low;
            xor.b32 %wf_stamp, %wf_stamp, %wf_high;
            {stamp}
            cvt.u32.u64 %wf_a, %wf_block;
            mad.wide.u32 %wf_at, %wf_a, 64, %wf_slot;
            st.global.v2.u64 [%wf_at+64], {{%wf_start, %wf_end}};
            st.global.v4.u32 [%wf_at+80], {{%wf_unit, %wf_stamp, %wf_count0, %wf_count1}};
            {"" if counts.has_only_the_whole else second_half}
            setp.ne.u32 %wf_p, %wf_a, 0;
            @%wf_p ret;
            {_RECORDS}
            st.global.u64 [%wf_slot], %wf_y;
            mov.u32 %wf_a, {self.description_bytes};
            st.global.v2.u32 [%wf_slot+8], {{%wf_a, %wf_records}};
            mov.u32 %wf_a, {self.sites};
            mov.u32 %wf_b, {self._stripes};
            st.global.v2.u32 [%wf_slot+16], {{%wf_a, %wf_b}};
            ret;"""

    def _hand_in(self, label: str, counts: Counts) -> str:
        """A direct offer, with room for the block, is served with no jump: the block waits here."""
        if self.level == TRACE:
            return f"""setp.ge.u64 %wf_p, %wf_block, {_MOST_RECORDS};
                @%wf_p ret;
                mov.u64 %wf_slot, %wf_offer;
                {self._write(counts)}"""
        return f"""cvt.u32.u64 %wf_a, %wf_offer;
            and.b32 %wf_b, %wf_a, 1;
            bfe.u32 %wf_a, %wf_a, 1, 5;
            shr.u64 %wf_x, %wf_block, %wf_a;
            mov.b64 {{%wf_low, %wf_high}}, %wf_x;
            or.b32 %wf_a, %wf_low, %wf_high;
            or.b32 %wf_a, %wf_a, %wf_b;
            setp.ne.u32 %wf_p, %wf_a, 0;
            @%wf_p bra {label}_directory;
            and.b64 %wf_slot, %wf_offer, -256;
            {self._write(counts)}
            {label}_directory:
            setp.eq.u32 %wf_p, %wf_b, 0;
            setp.ge.or.u64 %wf_p, %wf_block, {_MOST_RECORDS}, %wf_p;
            @%wf_p ret;
            {_RECORDS}
            {self._claim(label)}
            setp.le.u64 %wf_p, %wf_slot, 1;
            @%wf_p ret;
            {self._write(counts)}"""

    def closing(self, label: str, counts: Counts) -> str:
        """Ends the thread. For TRACE, %wf_offer is 0 in all but a block's first."""
        only_first = f"{_IS_FIRST_THREAD}\n@!%wf_q ret;\n{_READ if self.is_lean else ''}"
        whole_start = """shr.u64 %wf_y, %wf_end, 5;
            cvt.u32.u64 %wf_a, %wf_y;
            sub.u32 %wf_a, %wf_a, %wf_start_low;
            cvt.u64.u32 %wf_x, %wf_a;
            sub.u64 %wf_start, %wf_y, %wf_x;
            shl.b64 %wf_start, %wf_start, 5;"""
        return f"""{only_first if self.level == TIMING else ""}
            setp.eq.u64 %wf_p, %wf_offer, 0;
            @%wf_p ret;
            mov.u32 %wf_now, %clock;
            mov.u64 %wf_end, %globaltimer;
            mov.u32 %wf_unit, %smid;
            sub.u32 %wf_count0, %wf_now, %wf_began;
            {whole_start if self.is_lean else ""}
            {_BLOCK}
            {self._hand_in(label, counts)}"""
