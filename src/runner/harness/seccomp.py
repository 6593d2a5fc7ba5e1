"""A seccomp filter for what Landlock leaves open: changes to files' modes, owners and times, and the network."""

import ctypes
import errno
import os
import struct

# The calls that change a file's metadata, by name, for each machine: its seccomp id, and the calls' numbers.
MACHINES = {
    "x86_64": (
        0xC000003E,
        {"chmod": 90, "fchmod": 91, "chown": 92, "fchown": 93, "lchown": 94, "utime": 132, "utimes": 235}
        | {"fchownat": 260, "futimesat": 261, "fchmodat": 268, "utimensat": 280, "fchmodat2": 452},
    ),
    "aarch64": (
        0xC00000B7,
        {"fchmod": 52, "fchmodat": 53, "fchownat": 54, "fchown": 55, "utimensat": 88, "fchmodat2": 452},
    ),
}
# ioctl, socket and seccomp.
OTHER_CALLS = {"x86_64": (16, 41, 317), "aarch64": (29, 198, 277)}
# Extended attributes hold access lists. Programs cope with a file system that has none.
ATTRIBUTE_CALLS = {"x86_64": (188, 189, 190, 197, 198, 199), "aarch64": (5, 6, 7, 14, 15, 16)}
# setxattrat, removexattrat, file_setattr, and io_uring_setup, whose operations no filter sees.
ABSENT_CALLS = (463, 466, 469, 425)
# FS_IOC_SETFLAGS, FS_IOC_SETVERSION, FS_IOC_FSSETXATTR and FS_IOC_ENABLE_VERITY.
ATTRIBUTE_IOCTLS = (0x40086602, 0x40087602, 0x401C5820, 0x40806685)
AF_UNIX = 1
X32_CALLS = 0x40000000

LOAD, IF_EQUAL, IF_AT_LEAST, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
ALLOW, NOTIFY, FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
# Offsets in struct seccomp_data.
NUMBER, MACHINE, FIRST_ARGUMENT, SECOND_ARGUMENT = 0, 4, 16, 24
SET_MODE_FILTER, NEW_LISTENER, WAIT_KILLABLE = 1, 8, 32
PR_SET_NO_NEW_PRIVS = 38

Instruction = tuple[int, int, int, int]


def supervised_calls() -> dict[int, str]:
    return {number: name for name, number in MACHINES[os.uname().machine][1].items()}


def install(*, supervised: bool, network: bool) -> int:
    """Filter this process and all that it starts.

    With `supervised`, returns the descriptor on which metadata calls arrive. Without, they are all refused.
    """
    machine, libc = os.uname().machine, ctypes.CDLL(None, use_errno=True)
    if machine not in MACHINES:
        raise OSError(errno.ENOSYS, f"there is no seccomp filter for {machine}")
    code = b"".join(struct.pack("HBBI", *each) for each in _program(machine, supervised, network))
    buffer = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    flags = NEW_LISTENER | WAIT_KILLABLE if supervised else 0
    descriptor: int = libc.syscall(*map(ctypes.c_long, (OTHER_CALLS[machine][2], SET_MODE_FILTER, flags)), program)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"seccomp: {os.strerror(ctypes.get_errno())}")
    return descriptor


def _program(machine: str, supervised: bool, network: bool) -> list[Instruction]:
    def when(test: int, value: int, *then: Instruction) -> list[Instruction]:
        return [(test, 0, len(then), value), *then]

    def ret(action: int) -> Instruction:
        return RETURN, 0, 0, action

    def load(offset: int) -> Instruction:
        return LOAD, 0, 0, offset

    machine_id, (ioctl, socket, seccomp) = MACHINES[machine][0], OTHER_CALLS[machine]
    actions = dict.fromkeys(supervised_calls(), NOTIFY if supervised else FAIL | errno.EPERM)
    actions |= dict.fromkeys(ATTRIBUTE_CALLS[machine], FAIL | errno.EOPNOTSUPP)
    actions |= dict.fromkeys(ABSENT_CALLS, FAIL | errno.ENOSYS)
    # The 32-bit interfaces have other numbers, and are closed.
    program = [load(MACHINE), (IF_EQUAL, 1, 0, machine_id), ret(FAIL | errno.ENOSYS), load(NUMBER)]
    program += when(IF_AT_LEAST, X32_CALLS, ret(FAIL | errno.ENOSYS))
    for number, action in actions.items():
        program += when(IF_EQUAL, number, ret(action))
    refusals = [step for request in ATTRIBUTE_IOCTLS for step in when(IF_EQUAL, request, ret(FAIL | errno.EPERM))]
    program += when(IF_EQUAL, ioctl, load(SECOND_ARGUMENT), *refusals, ret(ALLOW))
    # With a listener of its own, a command could let its calls through once the supervisor is gone.
    no_listener = when(IF_ANY_BIT, NEW_LISTENER, ret(FAIL | errno.EBUSY))
    program += when(IF_EQUAL, seccomp, load(SECOND_ARGUMENT), *no_listener, ret(ALLOW))
    if not network:
        only_local = when(IF_EQUAL, AF_UNIX, ret(ALLOW))
        program += when(IF_EQUAL, socket, load(FIRST_ARGUMENT), *only_local, ret(FAIL | errno.EACCES))
    return [*program, ret(ALLOW)]
