"""Import and export, and the indexing of existing hashes. All take a sync connection.

Reading goes ``source`` → a reader → ``table`` → ``columns`` → ``planning`` → ``checks`` → ``importing``.
What a cell may mean is in ``spellings``, with ``numbers`` and ``dates``.
"""

from zpage.files.dialect import Dialect
from zpage.files.exporting import export_file, export_lines
from zpage.files.hashes import Indexed, index_hashes
from zpage.files.importing import Imported, import_file

__all__ = ["Dialect", "Imported", "Indexed", "export_file", "export_lines", "import_file", "index_hashes"]
