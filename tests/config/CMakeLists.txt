stepwell_test(settings_test settings_test.c fixture.c LABELS threads)
stepwell_test(settings_file_test settings_file_test.c fixture.c)
stepwell_test(machine_test machine_test.c fixture.c)

# Turkish has both traps: a decimal comma, and an I whose small form is not i.
stepwell_test(locale_test locale_test.c fixture.c)
set(locales ${CMAKE_CURRENT_BINARY_DIR}/locales)
set_tests_properties(locale_test PROPERTIES ENVIRONMENT LOCPATH=${locales})
if(NOT EXISTS ${locales}/tr_TR/LC_NUMERIC)
  file(MAKE_DIRECTORY ${locales})
  execute_process(COMMAND localedef -i tr_TR -f ISO-8859-9 ${locales}/tr_TR ERROR_QUIET)
endif()
