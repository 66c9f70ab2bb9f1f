"""A pytest plug-in that makes every native call in Bochs, on the CPU that $BOCHS_CPU names.

A whole system would take hours there. So the emulator has only `bochs.s`, which calls the
function at its address in this process. Each page that it then misses is handed in through its
disk, and the bytes that it has changed are copied back at the end. Guard pages keep working.

Bochs 2.7 gives 0 for `kshiftlw` by 15 places. Suspect that first if only truth values differ.
"""

import ctypes
import os
import re
import struct
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tfl_run.jit import llvm
from tfl_run.jit.codegen.target import TARGETS
from tfl_run.jit.runtime import loader, run, thread_pool

PAGE, PRESENT_AND_WRITABLE = 4096, 3
GUEST = {
    "TABLES": 0x1000,
    "MISSING": 0x5000,
    "RESULT": 0x5008,
    "FUNCTION": 0x5010,
    "ARGUMENT": 0x5018,
}
FREE_TABLES, FREE_PAGES, MEGABYTES = 1 << 20, 2 << 20, 256
SETTINGS = f"""
megs: {MEGABYTES}
cpu: model={os.environ.get("BOCHS_CPU")}, reset_on_triple_fault=0
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/vgabios/vgabios.bin
floppya: 1_44=floppy, status=inserted
ata0-master: type=disk, path=disk, mode=flat
boot: floppy
display_library: term
sound: driver=dummy
speaker: enabled=0
magic_break: enabled=1
panic: action=fatal
log: log
"""


class Bochs:
    def __init__(self, folder):
        self.folder, self.calls = folder, 0
        symbols = [f"--defsym={name}={address}" for name, address in GUEST.items()]
        for command in (
            ["as", *symbols, "-o", "boot.o", Path(__file__).with_suffix(".s")],
            ["ld", "-Ttext=0x7c00", "-e0x7c00", "--oformat=binary", "-o", "floppy", "boot.o"],
        ):
            subprocess.run(command, cwd=folder, check=True)
        os.truncate(folder / "floppy", 1440 * 1024)
        (folder / "settings").write_text(SETTINGS)
        self.disk = os.open(folder / "disk", os.O_RDWR | os.O_CREAT)
        os.truncate(self.disk, 16 * 63 * 512)  # one cylinder
        self.process = subprocess.Popen(
            ["bochs-bin", "-q", "-f", "settings"],
            cwd=folder,
            env=os.environ | {"TERM": "vt100"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            errors="replace",
        )
        self.resume()

    def close(self):
        self.process.kill()
        self.process.communicate()
        os.close(self.disk)

    def store(self, address, value):
        print(f"setpmem {address:#x} 4 {value:#x}", file=self.process.stdin)

    def read(self, address, size):
        """The debugger's answer to the sum shows that it has done all that came before."""
        print(
            f'writemem "out" {address:#x} {size}\n? 0xd0000+1', file=self.process.stdin, flush=True
        )
        if not any("0xd0001" in line for line in self.process.stdout):
            pytest.exit(f"Bochs has ended:\n{(self.folder / 'log').read_text()[-3000:]}", 1)
        return (self.folder / "out").read_bytes()

    def resume(self):
        """The page that the guest misses next, or else 0 and the function's result."""
        print("continue", file=self.process.stdin)
        return struct.unpack("<Qi", self.read(GUEST["MISSING"], 12))

    def call(self, function, argument):
        for name, value in (("FUNCTION", function), ("ARGUMENT", argument)):
            self.store(GUEST[name], value % 2**32)
            self.store(GUEST[name] + 4, value >> 32)
        pages, entries = {}, {}
        while (stop := self.resume())[0]:
            page = stop[0]
            try:
                os.pwrite(self.disk, _own(page), 0)
            except OSError:
                pytest.exit(f"native code touched the page {page:#x}, which is not its own", 1)
            self._map(page, FREE_PAGES + PAGE * len(pages), entries)
            pages[page] = np.frombuffer(os.pread(self.disk, PAGE, 0), np.uint8)
        for page, before in pages.items():  # Python has changed other bytes of them meanwhile
            after = np.frombuffer(self.read(page, PAGE), np.uint8)
            changed = np.flatnonzero(after != before)
            np.frombuffer(_own(page), np.uint8)[changed] = after[changed]
        for entry in entries:
            self.store(entry, 0)
        self.calls += 1
        return stop[1]

    def _map(self, page, frame, entries):
        """Walk the four levels of page tables. `entries` has those that this call has filled."""
        table = GUEST["TABLES"]
        for shift in (39, 30, 21, 12):
            entry = table + 8 * (page >> shift & 511)
            if entry == table < GUEST["TABLES"] + 2 * PAGE:  # on the way to the guest's own memory
                table += PAGE
                continue
            if entry not in entries:
                tables = (
                    sum(target < FREE_PAGES for target in entries.values()) if shift > 12 else 0
                )
                entries[entry] = FREE_TABLES + PAGE * tables if shift > 12 else frame
                self.store(entry, entries[entry] | PRESENT_AND_WRITABLE)
            table = entries[entry]


def _own(page):
    return (ctypes.c_char * PAGE).from_address(page)


def _with_long_displacements(object_code, folder, source, features, worker):
    """EVEX counts the short displacement of `vpextrw` in words, and Bochs 2.7 takes it for bytes.
    So a function that has one is assembled again, to the same instructions with long ones."""
    code = object_code(source, features, worker)
    if not re.search(rb"\x62..\x08\x15[\x40-\x7f]", code, re.DOTALL):
        return code
    text = llvm.assembly(source, features)
    text = text.replace("\tvpextrw", "\t{disp32} vpextrw")
    subprocess.run(["as", "-o", f"{worker}.o"], input=text, text=True, cwd=folder, check=True)
    return (folder / f"{worker}.o").read_bytes()


def pytest_configure():
    """Before the tests ask which variants this CPU can run."""
    (target,) = [each for each in TARGETS if each.name == os.environ["TESTED_VARIANT"]]
    features = frozenset(target.features)
    loader.host_features = lambda: features


@pytest.fixture(autouse=True, scope="session")
def in_bochs(tmp_path_factory):
    bochs = Bochs(tmp_path_factory.mktemp("bochs"))
    object_code = partial(_with_long_displacements, llvm.object_code, bochs.folder)

    def entry_point(code, *_):
        return lambda table: bochs.call(code.address, ctypes.cast(table, ctypes.c_void_p).value)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(llvm, "object_code", object_code)
        patch.setattr(run, "entry_point", entry_point)
        patch.setattr(thread_pool, "ask_for_help", lambda *_: None)  # other threads would run here
        yield
    bochs.close()
    assert bochs.calls, "nothing ran in the emulator"
