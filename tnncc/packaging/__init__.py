"""From generated source to something that users import: the extension, the package folder and the wheel."""
