"""Methods, the calibrator that they return, its record of issued intervals, and saving."""
