"""What docx, pptx and xlsx files share: each is a zip archive."""

from pathlib import Path
from zipfile import ZipFile

from runner.errors import UserError
from runner.limits import MB, UNPACKED_BYTES

# Old Office files begin so, and so do new ones with a password.
_COMPOUND_FILE = bytes.fromhex("d0cf11e0")


def check_archive(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(4) == _COMPOUND_FILE:
            raise UserError("it has a password, or is in an old format under a new name. Save an unprotected copy.")
    with ZipFile(path) as archive:
        # zipfile never unpacks more of a member than its header declares.
        if sum(member.file_size for member in archive.infolist()) > UNPACKED_BYTES:
            raise UserError(f"it unpacks to over the limit of {UNPACKED_BYTES // MB} MB. Split it.")
