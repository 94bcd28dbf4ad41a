//! Lines that never end.
