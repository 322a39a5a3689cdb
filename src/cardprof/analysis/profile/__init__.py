"""The tables of samples: hotspots, call trees and unnamed code."""
