"""How to call each library at its best. Importing one of these imports its library, so do it late."""
