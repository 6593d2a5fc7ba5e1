"""Git for a git workspace. It never runs in a folder that an agent has had, whose .git could name programs."""

import shutil
from pathlib import Path

from runner.spec.base import Manifest
from runner.store.blobs import Blobs
from runner.store.snapshots import git

IDENTITY = {"user.name": "dsh-runner", "user.email": "dsh-runner@localhost"}


def init_repository(folder: Path, source: Path) -> None:
    """Make a fresh workspace a repository: a clone where the source is one, else one commit."""
    is_clone = (source / ".git").exists()
    if is_clone:
        # Not hard links: an agent that wrote to those would damage the user's repository.
        options = ["--quiet", "--bare", "--no-hardlinks", "--dissociate", "--origin=origin"]
        git(folder, "clone", *options, "--", str(source), ".git")
        git(folder, "config", "core.bare", "false")
        git(folder, "config", "--remove-section", "remote.origin")
        git(folder, "reset", "--quiet")
    else:
        git(folder, "init", "--quiet")
    for key, value in IDENTITY.items():
        git(folder, "config", key, value)
    if not is_clone:
        git(folder, "add", "--all")
        git(folder, "commit", "--quiet", "--allow-empty", "--message", "Start")


def patch(before: Manifest, after: Manifest, blobs: Blobs, scratch: Path) -> bytes:
    """Return what `git apply` needs to turn one into the other. New files that .gitignore names are left out."""
    names = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
    names |= {name for name in after if name.rpartition("/")[2] == ".gitignore"}
    tree = scratch / "tree"
    git(scratch, "init", "--quiet", "--separate-git-dir", "git", "tree")
    link = (tree / ".git").read_bytes()
    # Bytes as they are, whatever a .gitattributes says of line ends.
    (scratch / "git/info").mkdir(exist_ok=True)
    (scratch / "git/info/attributes").write_text("* -text -ident -filter -working-tree-encoding !diff\n")
    hashes = []
    for manifest, force in ((before, ["--force"]), (after, [])):
        shutil.rmtree(tree)
        blobs.materialize({name: manifest[name] for name in names & manifest.keys()}, tree)
        (tree / ".git").write_bytes(link)
        git(tree, "add", "--all", *force)
        hashes.append(git(tree, "write-tree").decode().strip())
    content = git(tree, "diff", "--binary", "--no-renames", *hashes)
    shutil.rmtree(scratch)
    return content
