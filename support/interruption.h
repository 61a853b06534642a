#pragma once

namespace frit {

/// Ends the work of `Watcher::ask_during` if its watcher has thrown. Every long loop of the
/// compiler passes through this. What it throws is no `std::exception`.
void stop_if_abandoned();

}  // namespace frit
