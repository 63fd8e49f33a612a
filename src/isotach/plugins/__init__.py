"""All that knows GT4Py, NDSL, icon4py or arraycontext by name. docs/frameworks.md describes the plug-ins."""
