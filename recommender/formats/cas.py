"""CAS files in a tree, and the type systems that go with them."""

from io import BytesIO
from pathlib import PurePosixPath

from cassis import TypeSystem

from recommender.errors import WeltError
from recommender.formats import file_limits
from recommender.formats.trees import Tree, read_bytes, reading, zip_tree
from recommender.uima.files import CasFile, load_json_cas, load_xmi
from recommender.uima.layers import read_type_system

CAS_SUFFIXES = (".xmi", ".xml", ".json", ".zip")
EXPORT_ADVICE = 'export it from INCEpTION with the format "UIMA CAS XMI" or "UIMA CAS JSON"'


def suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def is_type_system(name: str) -> bool:
    return suffix(name) == ".xml" and "typesystem" in PurePosixPath(name).stem.lower().replace("_", "").replace("-", "")


def read_cas_download(data: bytes) -> CasFile:
    """One document as INCEpTION hands it out: a ZIP of XMI and type system, or UIMA CAS JSON."""
    with reading("The downloaded document"):
        return load_json_cas(data) if data.lstrip().startswith(b"{") else _read_zipped_cas(data)


class CasReader:
    """Without `type_system`, XMI takes the one in its folder, or in the nearest folder above."""

    def __init__(self, tree: Tree, type_system: TypeSystem | None = None) -> None:
        self._tree, self._given = tree, type_system
        self._type_systems: dict[PurePosixPath, str] = {}
        for name in sorted(filter(is_type_system, tree), key=lambda name: PurePosixPath(name).name != "TypeSystem.xml"):
            self._type_systems.setdefault(PurePosixPath(name).parent, name)

    def read(self, name: str) -> CasFile:
        data = read_bytes(self._tree[name], file_limits.MAX_JSON_CAS_BYTES if suffix(name) == ".json" else None)
        if suffix(name) == ".zip":
            return _read_zipped_cas(data)
        if suffix(name) == ".json":
            return load_json_cas(data)
        return load_xmi(data, self._given or self._nearest_type_system(name))

    def _nearest_type_system(self, name: str) -> TypeSystem | None:
        for folder in PurePosixPath(name).parents:
            if folder in self._type_systems:
                return read_type_system(read_bytes(self._tree[self._type_systems[folder]]))
        return None


def _read_zipped_cas(data: bytes) -> CasFile:
    tree = zip_tree(BytesIO(data))
    names = [name for name in tree if suffix(name) in (".xmi", ".xml", ".json") and not is_type_system(name)]
    if len(names) != 1:
        raise WeltError(f"This ZIP holds {len(names)} CAS files and not one; give it by itself, or {EXPORT_ADVICE}.")
    return CasReader(tree).read(names[0])
