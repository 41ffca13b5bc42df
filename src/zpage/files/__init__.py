"""Import and export, and the indexing of existing hashes. All take a sync connection.

``readers`` put a file's cells into a ``table``. ``inference`` gives each column a type, by trying the spellings in
``cells``, and ``annotations`` makes fields of the columns. ``importing`` stores the rows that ``checks`` has passed.
"""

from zpage.files.dialect import Dialect
from zpage.files.exporting import export_file, export_lines
from zpage.files.hashes import Indexed, index_hashes
from zpage.files.importing import Imported, import_file

__all__ = ["Dialect", "Imported", "Indexed", "export_file", "export_lines", "import_file", "index_hashes"]
