"""The languages: their file extensions, and which of their nodes are declarations."""

_EXTENSIONS = {
    "typescript": "ts mts cts",
    "tsx": "tsx",
    "javascript": "js mjs cjs jsx",
    "python": "py pyi",
    "go": "go",
    "rust": "rs",
    "java": "java",
    "c-sharp": "cs",
    "ruby": "rb",
    "php": "php",
    "bash": "sh bash",
    "css": "css",
    "ini": "ini",
    "powershell": "ps1 psm1 psd1",
    "cpp": "c h cc cpp cxx hh hpp hxx",
}
BY_EXTENSION = {f".{extension}": name for name, extensions in _EXTENSIONS.items() for extension in extensions.split()}

_JAVASCRIPT = "class_declaration function_declaration generator_function_declaration method_definition"
_TYPESCRIPT = (
    f"{_JAVASCRIPT} abstract_class_declaration interface_declaration enum_declaration type_alias_declaration "
    "internal_module module function_signature method_signature abstract_method_signature"
)
DECLARATIONS = {
    "typescript": _TYPESCRIPT,
    "tsx": _TYPESCRIPT,
    "javascript": _JAVASCRIPT,
    "python": "class_definition function_definition",
    "go": "function_declaration method_declaration type_spec type_alias",
    "rust": "function_item function_signature_item struct_item enum_item union_item trait_item impl_item mod_item "
    "type_item macro_definition",
    "java": "class_declaration interface_declaration enum_declaration record_declaration annotation_type_declaration "
    "method_declaration constructor_declaration module_declaration",
    "c-sharp": "namespace_declaration file_scoped_namespace_declaration class_declaration interface_declaration "
    "struct_declaration enum_declaration record_declaration delegate_declaration method_declaration "
    "constructor_declaration",
}
